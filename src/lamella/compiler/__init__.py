"""Traces a function into a program, rewrites that, and replays it from one arena.

In order: `tracing` gives a `program`, `passes` rewrite it, `lowering` chooses kernels, `placement`
assigns memory, and the result is an `executable`. A `plan` binds it; the `planner` caches plans.

Code that has promised nothing goes through a `trace` at every call, whose `segment`s become the
programs. `function` is `lm.compile`.
"""
