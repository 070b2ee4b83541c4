"""The commands' arguments and help."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Vector quantisation: replace many rows by a few codes.",
    epilog="Try:  jaxvq fit digits -o digits.npz  then  jaxvq apply digits.npz digits -o codes.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str, Argument(help="A table (CSV and the like), a .npy file, or 'digits'.")]
Encoding = Annotated[str | None, Option(help="The table's text encoding, such as cp1250.")]
Separator = Annotated[str | None, Option(help="A character, 'tab' or 'whitespace'.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: '.' or ','.")]
Header = Annotated[bool | None, Option(help="Whether the first row holds the column names.")]


@app.command()
def fit(
    data: Data,
    method: Annotated[
        Literal["stochastic", "kmeans", "som", "gas"], Option(help="What to fit.")
    ] = "stochastic",
    shape: Annotated[str | None, Option(help="A map's rows x columns, such as 8x12.")] = None,
    codes: Annotated[int | None, Option(min=1, help="The number of codes M [default: 32].")] = None,
    events: Annotated[int | None, Option(min=1, help="Events per row, n [default: 4].")] = None,
    encoder: Annotated[
        Literal["piecewise-linear", "softmax", "sigmoid", "exact"] | None,
        Option(help="The form of Pr(y|x) [default: piecewise-linear]."),
    ] = None,
    max_iter: Annotated[int | None, Option(min=1, help="The most steps or rounds.")] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed, the same model.")] = 0,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    scale: Annotated[bool, Option(help="Standardise a table's columns.")] = True,
    ignore: Annotated[list[str] | None, Option(help="Leave out this column; repeatable.")] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Fit a quantiser and print how well it does."""
    from . import files, fitting, methods

    files.check_output(output, data)
    layout = {"encoding": encoding, "separator": separator, "decimal": decimal, "header": header}
    options = {"codes": codes, "events": events, "encoder": encoder, "max-iter": max_iter}
    estimator = methods.make_estimator(method, options | {"shape": shape}, seed)
    fitting.run(estimator, files.read(data, ignore=ignore or (), **layout), scale, output, as_json)


@app.command()
def apply(
    model: Annotated[Path, Argument(help="A model written by 'jaxvq fit -o'.")],
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Write the rows back, each with its code and its distance from that code."""
    from . import applying, files

    files.check_output(output, data, model)
    layout = {"encoding": encoding, "separator": separator, "decimal": decimal, "header": header}
    applying.run(model, data, output, layout)


@app.command()
def reproduce(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
) -> None:
    """Recompute the results of both papers: a table of verdicts, and figures."""
    from . import reproducing

    reproducing.run(output)
