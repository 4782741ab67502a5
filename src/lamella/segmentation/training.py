"""Training by a plan, and what a run leaves in its folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict, replace

from lamella import optim
from lamella.core import checks, random
from lamella.core.errors import ArgumentError, MissingExtraError
from lamella.core.notices import abridged, log_notice, printable, show
from lamella.core.paths import PathLike
from lamella.data import Patches
from lamella.data.scans import Case, Scans, load_scans
from lamella.models import unet
from lamella.nn import Model
from lamella.segmentation import choosing, description, report, scoring
from lamella.segmentation.label_maps import check_alike
from lamella.segmentation.plan import SEGMENTATION, Plan, as_table, checked_plan, has_plan
from lamella.segmentation.preparation import IGNORED, scaled
from lamella.segmentation.survey import survey
from lamella.train.callbacks import Progress
from lamella.train.checkpointing.run_files import REPORT_FILE, RESULTS_FILE, RunFiles
from lamella.train.checkpointing.run_folder import RunFolder
from lamella.train.history import History, Record, as_json
from lamella.train.objective import Objective
from lamella.train.report import load_matplotlib
from lamella.train.trainer import Trainer

#: As a config has it. Without the logarithm, a faint small structure that the net has once given up
#: has almost no gradient, and may never be learnt.
LOSS = {
    "type": "dice_cross_entropy",
    "smooth": 1,
    "batch": True,
    "background": False,
    "logarithmic": True,
}

_VALIDATION, _MOST_VALIDATED = 0.2, {3: 20, 2: 200}
# With fewer scans than this, none is held out unless that is asked for.
_FEWEST_TO_SPLIT = 4
_SPLITS_TRIED = 20
# An epoch's validation has this share of its patches.
_VALIDATED_PATCHES = 0.1
_WARMUP, _WEIGHT_DECAY, _CLIP_NORM = 0.03, 0.01, 5
# What a model that is trained further was made for.
_KEPT_CHOICES = ("labels", "channels", "spacing", "scaling", "width", "depth")
_DOUBT = "The label {0} is learnt as a structure. If it marks unlabelled voxels, ignore {0}."
_LONGER = (
    "This is a quick run. Real scans gain from a longer one: with 100 epochs or more the net and "
    "its patches grow too, and again with 500."
)


def train(
    images: Any,
    labels: Any = None,
    *,
    out: PathLike | None = None,
    validation: Any = None,
    model: Model | None = None,
    seed: int = 0,
    resume: bool = True,
    progress: bool = True,
    memory: float | str | None = None,
    device: str | None = None,
    **choices: Any,
) -> Model:
    """Chooses a plan and a U-Net for scans with label maps, trains it, and returns the model.

    `images` and `labels` are what `lm.data.load_scans` takes, or `images` is what it gives.
    `validation` is a share of the files or other `Scans`. `choices` are fields of `Plan`, such as
    `epochs=200`. `model` is trained in place of a new U-Net.

    The folder `out` gets what `lamella train` writes, and the same call again resumes the run.
    """
    plan, progress = checked_plan(choices), checks.flag("progress", progress)
    if isinstance(images, Scans) and labels is not None:
        raise ArgumentError("these scans bring their own label maps; leave labels out")
    scans = images if isinstance(images, Scans) else load_scans(images, labels)
    job = prepare(scans, plan, {"validation": validation}, model, seed=seed, memory=memory)
    if progress:
        show("\n".join(map(printable, job.in_words())) + "\n")
    trainer = Trainer(job.model, objective_of(LOSS), job.optimizer(), device=device)
    callbacks = [Progress()] * progress
    if out is None:
        job.fit(trainer, callbacks=callbacks, resume=resume)
        return job.model
    with (files := RunFiles(out)).held():
        history = job.fit(trainer, callbacks=callbacks, resume=resume, out=RunFolder(out, files))
        with_report = False
        with suppress(MissingExtraError):
            with_report = bool(load_matplotlib())
        job.finish(trainer, history, files, with_report, progress)
    return job.model


def objective_of(loss: dict[str, Any]) -> Objective:
    """From a config's table. The class numbers mark what is ignored, whatever the files do."""
    options: dict[str, Any] = loss | {"ignore": IGNORED}
    return Objective(options.pop("type"), **options)


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: Model
    #: By name, the training scans and then those that are held out.
    parts: dict[str, Scans]
    memory: Any

    def in_words(self) -> list[str]:
        plan, training = self.plan, self.parts["training"]
        first, *others = (f"{len(scans):,} for {name}" for name, scans in self.parts.items())
        kind = "volumes" if training.dims == 3 else "images"
        channels = f"{training.channels} channel{'s' * (training.channels > 1)}"
        size = sum(parameter.size for parameter in self.model.parameters())
        net = f"a U-Net of width {plan.width} and depth {plan.depth}"
        return [
            f"The task is a segmentation of {kind} with {channels}: {', '.join([first, *others])}.",
            *description.in_words(plan),
            f"Net: {net if plan.width else 'the given one'}, with {size:,} parameters.",
            *(_DOUBT.format(label) for label in _doubtful(plan)),
            *[_LONGER] * ((plan.epochs or 0) < choosing.LONG_RUN),
        ]

    def optimizer(self) -> optim.Optimizer:
        plan: Any = self.plan
        warmup = round(_WARMUP * (updates := plan.epochs * plan.steps))
        rate = optim.schedules.Cosine(plan.learning_rate, updates - warmup)
        schedule = optim.schedules.Warmup(rate, warmup)
        return optim.AdamW(schedule, weight_decay=_WEIGHT_DECAY, clip_norm=_CLIP_NORM)

    def patches(self, part: str, accumulate: int = 1) -> Patches:
        plan: Any = self.plan
        share = accumulate if part == "training" else _VALIDATED_PATCHES
        cases = (Case(x.name, scaled(x.image, plan), x.label) for x in self.parts[part])
        patches = Patches(
            Scans(cases),
            size=plan.patch,
            count=plan.batch_size * max(round(share * plan.steps), 1),
            foreground=plan.foreground,
            spacing=plan.spacing,
            ignore=min(0, *plan.labels) - 1 if plan.ignore is None else plan.ignore,
            label_values=plan.labels,
            classes=self.model.class_names,
            memory=self.memory,
        )
        wanted = part == "training" and plan.augmentation
        return patches.augmented(**plan.augmentation) if wanted else patches

    def fit(self, trainer: Trainer, accumulate: int = 1, **options: Any) -> History:
        plan: Any = self.plan
        history = trainer.fit(
            self.patches("training", accumulate),
            validation=self.patches("validation") if "validation" in self.parts else None,
            epochs=plan.epochs,
            batch_size=plan.batch_size,
            accumulate=accumulate,
            **options,
        )
        for case in self.parts["training"]:
            case.release()
        return history

    def finish(
        self, trainer: Trainer, history: History, files: RunFiles, with_report: bool, progress: bool
    ) -> dict[str, Record]:
        """Scores the scans that were held out, or else a few others, and writes what it finds."""
        held = {name: scans for name, scans in self.parts.items() if name != "training"}
        training = self.parts["training"]
        held = held or {"training": training.subset(range(min(len(training), _FEWEST_TO_SPLIT)))}

        def on_leader() -> dict[str, Record]:
            settings = (progress, self.memory, trainer.device)
            found = {
                name: list(scoring.scored(self.model, scans, *settings, pictured=with_report))
                for name, scans in held.items()
            }
            scores = {name: scoring.figures(each, self.plan) for name, each in found.items()}
            files.write({files.path / RESULTS_FILE: f"{as_json(scores)}\n".encode()})
            if with_report:
                with files.writing(REPORT_FILE) as path:
                    report.write_report(path, self.model, history, found, self.in_words())
            return scores

        scores: dict[str, Record] = trainer.stepper.comm.on_leader(on_leader)
        return scores


def prepare(
    scans: Scans,
    plan: Plan,
    held_out: dict[str, Any],
    model: Model | Callable[[Sequence[int | None]], Model] | None = None,
    *,
    seed: int = 0,
    split_seed: int = 0,
    memory: Any = None,
) -> Job:
    """`held_out` has a share, scans or None for "validation", and perhaps for "test".

    `model` may be a function, which makes one from the shape of its input.
    """
    if has_plan(model):
        kept = {key: x for key, x in asdict(Plan.of(model)).items() if key in _KEPT_CHOICES}
        plan = replace(plan, **{key: x for key, x in kept.items() if getattr(plan, key) is None})
    others = [case for part in held_out.values() if isinstance(part, Scans) for case in part]
    plan = choosing.with_labels(plan, Scans([*scans, *others]))
    if plan.channels is None and scans.channel_names:
        plan = replace(plan, channels=list(scans.channel_names))
    parts = _parts(scans, held_out, plan, split_seed)
    surveys = [survey(case, plan, len(parts["training"])) for case in parts["training"]]
    plan = choosing.completed(plan, surveys, scans.channels, memory)

    for part in parts.values():
        check_alike(part, plan)
    random.seed(seed)
    made: Any = plan
    shape, classes = (scans.channels, *[None] * scans.dims), len(made.labels)
    if model is None:
        sizes = {"width": made.width, "depth": made.depth, "spacing": made.spacing}
        net = unet(shape, classes, **sizes, light=True)
    else:
        net = model if isinstance(model, Model) else model(shape)
        _check_fits(net, (scans.channels, *made.patch), classes)
        plan = replace(plan, width=Plan.of(net).width if has_plan(net) else None)
    net.metadata[SEGMENTATION], net.class_names = as_table(plan), tuple(map(str, made.labels))
    return Job(plan, net, parts, memory)


def _doubtful(plan: Plan) -> list[int]:
    """Values that often stand for no label, if they lie apart from those of other structures."""
    structures = (plan.labels or [])[1:]
    apart = len(structures) > 1 and plan.ignore is None and sorted(structures)[-2] < 100
    return [label for label in structures if apart and label in (-1, 255)]


def _check_fits(model: Model, shape: tuple[int, ...], classes: int) -> None:
    if len(model.graph.inputs) > 1 or (found := model.output_shape(shape)) != (classes, *shape[1:]):
        raise ArgumentError(
            f"the net must take patches of shape {shape} to {(classes, *shape[1:])}, with a "
            "channel for each label"
            + (f", but gives {found}" if len(model.graph.inputs) == 1 else "")
        )


def _parts(scans: Scans, held_out: dict[str, Any], plan: Plan, seed: int) -> dict[str, Scans]:
    """The test scans are set aside first. A share for validation is one of what is left."""
    held = {}
    for name in ("test", "validation"):
        given = held_out.get(name)
        if given is None and name == "validation" and len(scans) >= _FEWEST_TO_SPLIT:
            given = min(_VALIDATION, _MOST_VALIDATED[scans.dims] / len(scans))
        if isinstance(given, Scans):
            held[name] = given
        elif given is not None and checks.number(f"the share for {name}", given, 0, 1, below=True):
            scans, held[name] = _split(scans, given, seed)
    parts = {"training": scans} | dict(reversed(held.items()))
    for number, (name, part) in enumerate(parts.items()):
        for other in list(parts)[:number]:
            if shared := part.shared_cases(parts[other]):
                raise ArgumentError(f"the scans for {name} include those for {other}: {shared}")
    if absent := sorted({*(plan.labels or ())} - _labels_in(scans)):
        names = abridged(map(str, absent), 8)
        log_notice(f"No training scan has the label(s) {names}, which thus cannot be learnt.")
    return parts


def _split(scans: Scans, share: float, seed: int) -> tuple[Scans, Scans]:
    """If it can be, with every label in the training part, and then in the other too."""
    tried = (scans.split(1 - share, seed=seed + step) for step in range(_SPLITS_TRIED))
    return max(tried, key=lambda parts: [len(_labels_in(part)) for part in parts])


def _labels_in(scans: Scans) -> set[int]:
    return set(scans.label_counts() or ())
