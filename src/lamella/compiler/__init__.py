"""Records a step as a program, rewrites it, and replays it from one arena."""
