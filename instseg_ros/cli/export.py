"""`instseg export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from instseg_ros.backends.openvino_backend import OpenVinoBackend
from instseg_ros.backends.tensorrt_backend import export_for_tensorrt
from instseg_ros.core.errors import InputError
from instseg_ros.core.files import cache_folder, write_atomically
from instseg_ros.core.settings import BackendChoice, ModelChoice, add_options
from instseg_ros.io.frames import sample_images
from instseg_ros.models.checkpoint import check_checkpoint_name
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.tracking import USUAL_FRAME
from instseg_ros.pipeline.calibration import CALIBRATION_IMAGES, calibrate
from instseg_ros.pipeline.compilation import NO_ONNX_INT8, Compiler

_OTHER_FRAMES = USUAL_FRAME[::-1], (720, 1280), (1280, 720)
_EXPORTERS = {
    "tensorrt": export_for_tensorrt,
    "openvino": lambda build, precision: OpenVinoBackend(precision).export(build),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "With neither --output nor --onnx, builds and checks this machine's engines, and caches them."
    add_options(parser, ModelChoice, BackendChoice)
    parser.add_argument(
        "--calibrate", type=Path, nargs="+", metavar="PATH", help="Images or video to set INT8 ranges from."
    )
    parser.add_argument("--output", type=Path, help="Write one .safetensors checkpoint that needs no network.")
    parser.add_argument(
        "--lender", default="", metavar="WEIGHTS", help="For bundling: leave the tensors that this has out of --output."
    )
    parser.add_argument(
        "--onnx", type=Path, metavar="DIR", help="Write each stage's graph for --backend and --precision."
    )


def run(arguments: Namespace) -> None:
    backend, precision = arguments.backend.lower(), arguments.precision.lower()
    if arguments.calibrate and not (arguments.output or arguments.onnx):
        raise InputError("--calibrate needs --output, because the calibration is stored in the checkpoint")
    if arguments.onnx and (backend not in _EXPORTERS or precision not in ("int8", "fp16", "fp32")):
        raise InputError("--onnx needs --backend tensorrt or openvino, and --precision int8, fp16 or fp32")
    if arguments.output:
        check_checkpoint_name(arguments.output)
    loaded = load_model(arguments.model, arguments.weights)
    if arguments.calibrate and loaded.is_imported:
        raise InputError(f"{NO_ONNX_INT8}; leave --calibrate out")
    if arguments.calibrate:
        images = sample_images(arguments.calibrate, CALIBRATION_IMAGES)
        loaded.calibration = calibrate(loaded.model, tqdm(images, "calibrating", unit="image", disable=None))
    if arguments.output:
        loaded.save(arguments.output, not arguments.lender, arguments.lender)
        print(f"wrote {arguments.output}")
    if arguments.onnx:
        _write_graphs(loaded, backend, precision, arguments.onnx)
    if not (arguments.output or arguments.onnx):
        compiler = Compiler(loaded)
        compiled, reason = compiler.choose(backend, precision)
        shapes = {compiler.shape(compiled.backend.precision, frame) for frame in _OTHER_FRAMES}
        for shape in shapes - {compiled.shape}:
            compiler.compile(compiled.backend, shape)
        print(f"{reason}\nengines are in {cache_folder()}")


def _write_graphs(loaded: LoadedModel, backend: str, precision: str, folder: Path) -> None:
    compiler = Compiler(loaded)
    compiler.check_possible(backend, precision)
    for name, build in compiler.builds(compiler.shape(precision)).items():
        path = folder / f"{name}.{precision}.onnx"
        write_atomically(path, _EXPORTERS[backend](build, precision))
        print(f"wrote {path}")
