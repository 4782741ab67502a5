"""`lamella evaluate`."""

from typing import Annotated, Any

from msgspec.structs import replace
from typer import Argument, BadParameter, Context, Option

from lamella import nn
from lamella.cli import construct, matching, options, running, segmenting, sources
from lamella.cli.automatic.tasks import loss_name, usual_metrics
from lamella.cli.config import DataSection
from lamella.cli.figures import figures, notes
from lamella.cli.forecasting import scoring as forecasting
from lamella.cli.metadata import LABEL, LOSS, LOSS_WEIGHTS
from lamella.cli.models import load_scorer, one_model
from lamella.core.errors import ArgumentError
from lamella.core.notices import show
from lamella.data import Dataset
from lamella.data.model_schema import schema_of
from lamella.primitives.loss import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, MSE
from lamella.segmentation.plan import has_plan
from lamella.train.history import as_json
from lamella.train.trainer import Trainer

_LOSS_FOR_ACTIVATION = {"softmax": CROSS_ENTROPY, "sigmoid": BINARY_CROSS_ENTROPY, None: MSE}


def evaluate(
    context: Context,
    model_file: options.ModelFile,
    data_file: Annotated[str | None, Argument(metavar="DATA", help=options.DATA_HELP)] = None,
    classes: options.Classes = None,
    label: options.Label = None,
    features: options.Features = None,
    shapes: options.Shapes = None,
    weight: options.Weight = None,
    cut: options.Cut = None,
    per: options.Per = None,
    constituents: options.Constituents = None,
    fold_by: options.OtherFoldBy = None,
    time: options.Time = None,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help="By default, the one that the model was trained with."),
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="NAMES", help="Such as roc_auc,rejection@0.9,confusion.")
    ] = None,
    in_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    input_shape: options.InputShape = None,
    batch_size: options.BatchSize = None,
    memory: options.Memory = None,
    device: options.Device = None,
    spatial: options.Spatial = None,
    threads: options.Threads = None,
) -> None:
    """Print a model's loss and metrics on labelled data."""
    options.check_no_more(context.args)
    if data_file is None and not classes:
        raise BadParameter("give a data file, or --class NAME=PATH for each class")
    options.use_machine(threads)
    scorer = load_scorer(model_file, input_shape, fold_by)
    model = one_model(scorer)
    if has_plan(model):
        segmenting.evaluate(model, data_file, context.params)
        return
    data: Dataset
    if forecasting.is_for(model, time):
        data = forecasting.read(model, data_file, context.params)
    elif data_file == sources.DEMO:
        data = sources.demo_validation_data()
    else:
        given = context.params | {"classes": None if label else classes}
        section = options.data_section(data_file, given)
        data = _labelled(section, model, classes if label else None).with_unit_weights()
    chosen = loss or model.metadata.get(LOSS) or _loss_for(model)
    wanted = metrics.replace(",", " ").split() if metrics else _metrics_for(model, chosen)
    trainer = Trainer(
        scorer,
        construct.make_loss(chosen),
        loss_weights=None if loss else model.metadata.get(LOSS_WEIGHTS),
        parallel=construct.make_layout(options.layout(spatial)),
        metrics=wanted,
        device=device or "cpu",
    )
    scores = figures(trainer, data, batch_size, exactly=bool(metrics))
    columns = {"": scores}
    show(as_json(scores) if in_json else running.as_table(columns) + notes(model, columns))


def _labelled(section: DataSection, model: nn.Model, meanings: list[str] | None) -> Dataset:
    """`meanings` are CLASS=VALUE, for a label whose values are not the model's classes."""
    known = model.class_names
    if meanings:
        values = dict(item.partition("=")[::2] for item in meanings)
        names = known or tuple(map(str, range(max(len(meanings), 2))))
        if len(meanings) != len(names) or not all(map(values.get, names)):
            raise ArgumentError(
                f"beside --label, give --class NAME=VALUE once for each of {list(names)}, with "
                f"the label's value in that class; got {meanings}"
            )
        data = sources.read(replace(section, classes=[values[name] for name in names]), model)
        data.classes = known
        return data
    if section.label is None and section.classes is None:
        section = replace(section, label=model.metadata.get(LABEL))
    if section.classes is None and known:  # Numbers are then refused below, with our own remedy.
        section = replace(section, classes=list(known))
    data = sources.read(section, model)
    if known is None:
        by_class = "name the classes by those, as in --class 1=PATH"
        by_label = "say which is which, as in --label NAME --class 0=VALUE --class 1=VALUE"
        return matching.with_plain_numbers(
            data, "the model", by_class if section.classes else by_label
        )
    if not schema_of(model).numbered:
        remedy = f"beside --label, give each class's value, as in --class {known[0]}=1"
        matching.check_named(data, "the model", remedy)
    return data


def _loss_for(model: nn.Model) -> Any:
    pairs = zip(model.graph.output_names, model.activation_names(), strict=True)
    return construct.by_output({name: _LOSS_FOR_ACTIVATION[kind] for name, kind in pairs})


def _metrics_for(model: nn.Model, loss: Any) -> Any:
    graph = model.graph
    each = {
        name: usual_metrics(loss_name(loss, name), len(output.shape) > 1)
        for name, output in zip(graph.output_names, graph.outputs, strict=True)
    }
    return each if len(each) > 1 else next(iter(each.values()))
