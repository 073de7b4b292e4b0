"""Entry point: finds the command, and turns errors into one plain message."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from instseg_ros import __version__
from instseg_ros.core.errors import InstsegError
from instseg_ros.core.process import tune_process

# Each module has `add_arguments` and `run`. Only the chosen one is imported, which keeps `--help` quick.
_COMMANDS = {
    "segment": ("instseg_ros.cli.segment", "segment an image, a folder of images, a video or a bag"),
    "track": ("instseg_ros.cli.track", "follow objects through a video, from a mask, boxes or clicks"),
    "evaluate": ("instseg_ros.cli.evaluate", "measure accuracy on labelled data"),
    "export": ("instseg_ros.cli.export", "build engines ahead, calibrate INT8, or write a checkpoint or ONNX"),
    "label": ("instseg_trainer.labelling.command", "draft labelme files with large models, for a person to correct"),
    "train": ("instseg_trainer.train_command", "train a model on labelme, COCO or DAVIS data"),
    "convert": ("instseg_trainer.convert_command", "write a labelme folder as one COCO file"),
    "fit-flow": ("instseg_trainer.flow.command", "add keyframe propagation to a YOLACT model, with no labels"),
    "benchmark": ("instseg_ros.cli.benchmark", "time every interface beside plain torch fp32"),
    "models": ("instseg_ros.cli.models", "list the named models"),
    "doctor": ("instseg_ros.cli.doctor", "check the install"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # class names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="instseg", description="Real-time instance segmentation.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("instseg_ros").setLevel(logging.INFO)
    try:
        for name, (module_name, summary) in _COMMANDS.items():
            command = commands.add_parser(name, help=summary, description=summary)
            if name in argv[:1]:
                module = import_module(module_name)
                module.add_arguments(command)
                command.set_defaults(run=module.run)
        arguments = parser.parse_args(argv)
        arguments.run(arguments)
    except (InstsegError, OSError) as error:
        print(f"instseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
