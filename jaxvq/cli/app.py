"""The commands' arguments and help."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from .. import __version__


def _examples(*lines: str) -> str:
    """Click leaves a paragraph unwrapped after a backspace."""
    return "\b\nExamples:\n" + "\n".join(f"  jaxvq {line}" for line in lines)


app = typer.Typer(
    help="Vector quantisation: replace many rows by a few codes, and see them as a map.",
    epilog=_examples(
        "map penguins.csv --label species -o out",
        "fit digits --method kmeans --codes 10 -o digits.npz",
        "apply digits.npz digits -o codes.csv",
        "export out/model.npz -o penguins.cod",
        "compress embeddings.npy --bits 64 -o embeddings.jvq",
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that precede a command from this function's arguments."""


Method = Literal["stochastic", "kmeans", "som", "gas", "gng", "gcs", "grid", "gsom", "recruiting"]
Data = Annotated[
    str,
    Argument(
        help="A table (CSV, text, Excel, Parquet, ARFF, svmlight, .dat, .lrn), vectors (.npy, "
        ".fvecs, .bvecs), or 'digits'."
    ),
]
Model = Annotated[Path, Argument(help="A model from 'fit' or 'map', or a .cod or .wts map.")]

Shape = Annotated[str | None, Option(metavar="RxC", help="A map's rows and columns: 8x12.")]
Lattice = Annotated[Literal["hex", "rect"] | None, Option(help="A map's units [default: hex].")]
Toroidal = Annotated[bool | None, Option("--toroidal", help="Join a map's opposite borders.")]
MaxIter = Annotated[int | None, Option(min=1, help="The most steps, rounds or epochs.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed, the same model.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Fill = Annotated[bool, Option("--fill", help="Add columns with gaps filled from the row's code.")]

Scale = Annotated[bool, Option(help="Bring a table's columns to one scale.")]
PlainScale = Annotated[
    bool, Option("--plain-scale", help="Only standardise: keep long tails and wild values.")
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave out this column; repeatable.")
]
Use = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Use only such columns; repeatable.")
]
KeepColumn = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Use this column too, though like a code; repeatable."),
]
Encoding = Annotated[str | None, Option(help="The table's text encoding, such as cp1250.")]
Separator = Annotated[str | None, Option(help="A character, 'tab' or 'whitespace'.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: '.' or ','.")]
Header = Annotated[bool | None, Option(help="Whether the first row holds the column names.")]
Sheet = Annotated[str | None, Option(help="The name of a workbook's sheet.")]
SkipRow = Annotated[
    list[int] | None, Option(metavar="N", help="Leave out this row, from 1; repeatable.")
]
KeepRow = Annotated[
    list[int] | None, Option(metavar="N", help="Use this row, though like a total; repeatable.")
]


@app.command(
    "map",
    epilog=_examples(
        "map penguins.csv --label species --clusters 3 -o out",
        "map customers.csv --show name -o out",
        "map sales.xlsx --sheet 2024 --shape 12x16 --fill -o out",
    ),
)
def map_table(
    table: Data,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare the map with this column.")
    ] = None,
    show: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="List its cells beside the rows in the report; repeatable."),
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    keep_column: KeepColumn = None,
    clusters: Annotated[
        int | None, Option(min=1, help="The number of clusters [default: the clearest].")
    ] = None,
    shape: Shape = None,
    lattice: Lattice = None,
    toroidal: Toroidal = None,
    scale: Scale = True,
    plain_scale: PlainScale = False,
    fill: Fill = False,
    sample: Annotated[int, Option(min=2, help="Train on at most this many rows.")] = 100_000,
    max_iter: MaxIter = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    skip_row: SkipRow = None,
    keep_row: KeepRow = None,
) -> None:
    """Map and cluster a table, and write a report.

    The folder gets report.html, model.npz and rows.csv, which is the table with each row's code,
    cluster and distance.
    """
    from . import files, mapping, methods

    mapping.check_folder(output, table)
    options = {"shape": shape, "lattice": lattice, "toroidal": toroidal, "max-iter": max_iter}
    som, scaling = methods.make_estimator("som", options, seed), _scaling(scale, plain_scale)
    layout = _layout(encoding, separator, decimal, header, sheet, skip_row, keep_row)
    data = files.read(
        table, label=label, ignore=ignore, columns=use, keep_columns=keep_column, **layout
    )
    mapping.run(
        som,
        data,
        output,
        n_clusters=clusters,
        scale=scaling,
        shown=show or [],
        sample=sample,
        fill=fill,
        as_json=as_json,
    )


@app.command(
    epilog=_examples(
        "fit digits --codes 32 --events 4 -o digits.npz",
        "fit sift.fvecs --method kmeans --codes 1024 -o sift.npz",
        "fit wine.csv --method som --shape 8x12 --ignore quality --json",
        "fit wine.csv --method recruiting --target quality -o wine.npz",
    )
)
def fit(
    data: Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here.")] = None,
    method: Annotated[
        Method,
        Option(
            metavar="METHOD",
            help="stochastic, kmeans, som, gas (Neural Gas), gng (Growing Neural Gas), gcs "
            "(Growing Cell Structures), grid (Growing Grid), gsom (growing SOM) or recruiting.",
        ),
    ] = "stochastic",
    codes: Annotated[
        int | None, Option(min=1, help="The number of codes, or the most for a growing method.")
    ] = None,
    events: Annotated[int | None, Option(min=1, help="Events per row, n [default: 4].")] = None,
    encoder: Annotated[
        Literal["piecewise-linear", "softmax", "sigmoid", "exact"] | None,
        Option(help="The form of Pr(y|x) [default: piecewise-linear]."),
    ] = None,
    shape: Shape = None,
    lattice: Lattice = None,
    toroidal: Toroidal = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="What 'recruiting' is to predict.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    keep_column: KeepColumn = None,
    scale: Scale = True,
    plain_scale: PlainScale = False,
    max_iter: MaxIter = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    skip_row: SkipRow = None,
    keep_row: KeepRow = None,
) -> None:
    """Fit a quantiser and print how well it does."""
    from . import files, fitting, methods

    files.check_output(output, data)
    files.check_output(checkpoint, data)
    fitting.check_checkpoint(checkpoint, output)
    files.check_suffix(output, "a model ('jaxvq export' writes its codes)", ".npz")
    options = {"codes": codes, "events": events, "encoder": encoder, "max-iter": max_iter}
    options |= {"shape": shape, "lattice": lattice, "toroidal": toroidal}
    estimator, scaling = methods.make_estimator(method, options, seed), _scaling(scale, plain_scale)
    fitting.check_target(estimator, target, ignore or [])
    layout = _layout(encoding, separator, decimal, header, sheet, skip_row, keep_row)
    options = layout | {"label": target, "ignore": ignore, "keep_columns": keep_column}
    rows = files.read(data, columns=use, **options)
    if target is not None and use is None and (predictors := fitting.more_predictors(rows)):
        rows = files.read(data, columns=predictors, **options)
    fitting.run(estimator, rows, scaling, output, checkpoint, as_json)


@app.command(epilog=_examples("apply out/model.npz new.csv --fill -o coded.csv"))
def apply(
    model: Model,
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    fill: Fill = False,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: Sheet = None,
    skip_row: SkipRow = None,
    keep_row: KeepRow = None,
) -> None:
    """Write the rows back, each with its code and distance, and mark the unusual ones."""
    from . import applying, files

    files.check_output(output, data, model)
    files.check_suffix(output, "CSV", ".csv")
    layout = _layout(encoding, separator, decimal, header, sheet, skip_row, keep_row)
    applying.run(model, data, output, fill, layout)


@app.command(epilog=_examples("export out/model.npz -o map.cod", "export map.wts -o codes.csv"))
def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="A .cod, .wts, .csv or .npy file.")],
) -> None:
    """Write a model's codes for other tools, in your own units."""
    from . import exporting, files

    files.check_output(output, model)
    exporting.run(model, output)


@app.command(epilog=_examples("compress embeddings.npy --bits 64 -o embeddings.jvq"))
def compress(
    vectors: Annotated[
        str, Argument(help="A .npy, .fvecs, .ivecs, .bvecs or Parquet file, or 'digits'.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    bits: Annotated[int, Option(help="Bits per vector, a multiple of 8.")] = 64,
    metric: Annotated[
        Literal["euclidean", "cosine", "dot"], Option(help="What a search of the file orders by.")
    ] = "euclidean",
    use: Annotated[
        str | None, Option(metavar="COLUMN", help="Which of Parquet's columns of lists to store.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Store vectors in a few bytes each, with loss, and print the size and the error."""
    from . import compressing, files

    files.check_output(output, vectors)
    compressing.compress(vectors, use, output, bits, metric, seed, as_json)


@app.command(epilog=_examples("decompress embeddings.jvq -o embeddings.fvecs"))
def decompress(
    file: Annotated[Path, Argument(help="A file from 'compress'.")],
    output: Annotated[Path, Option("--output", "-o", help="A .npy or .fvecs file.")],
    as_json: AsJson = False,
) -> None:
    """Check a compressed file, and write out its vectors."""
    from . import compressing, files

    files.check_output(output, file)
    compressing.decompress(file, output, as_json)


@app.command(epilog=_examples("reproduce -o papers"))
def reproduce(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
) -> None:
    """Recompute the results of both papers, with figures."""
    from . import reproducing

    reproducing.run(output)


def _scaling(scale: bool, plain: bool) -> bool | str:
    if plain and not scale:
        raise ValueError("--plain-scale and --no-scale contradict each other. Choose one.")
    return "standard" if plain else scale


def _layout(*values: Any) -> dict[str, Any]:
    names = "encoding", "separator", "decimal", "header", "sheet", "skip_rows", "keep_rows"
    return dict(zip(names, values, strict=True))
