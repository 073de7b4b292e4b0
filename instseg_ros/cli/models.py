"""`instseg models`."""

from argparse import ArgumentParser, Namespace

from instseg_ros.core.config import model_names, read_model_file

_SOURCES = {"bundled": "bundled", "hf": "downloads itself", "": "none; train it"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Use one with --model NAME, or model:=NAME."


def run(arguments: Namespace) -> None:
    rows = [("NAME", "DESCRIPTION", "WEIGHTS")]
    models = {name: read_model_file(name) for name in model_names()}
    for name, fields in sorted(models.items(), key=lambda each: not each[1].get("weights", "").startswith("bundled")):
        weights = fields.get("weights", "")
        source = _SOURCES.get(weights.split("://")[0], f"get from {weights}")
        rows.append((name, fields["description"], source))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, description, source in rows:
        print(f"{name:{widths[0]}}  {description:{widths[1]}}  {source}")
