"""Classifies a folder of pictures with Ray Data, on this machine or on a cluster.

    pip install 'ray[data]' pillow
    python score_folder.py mobilenet_v2_224_u8.tflite photos scores --workers 4

The model takes bytes, channels last. A network pickles with its model, so the workers need Ferrule
and the folders but not the model's file. Each prepares the network once, and keeps it.

Even with its usage reports off, a new Ray cluster asks the clouds' metadata services where it is,
unless ~/ray_bootstrap_config.yaml exists. If you have none, the cluster that is started here gets a
temporary home that has one, and so finds no credentials in yours.
RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 keeps that cluster to loopback, on any system.
"""

import argparse
import io
import os
import site
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
from PIL import Image, ImageOps

import ferrule


class Scorer:
    def __init__(self, network: ferrule.Network) -> None:
        self.network = network
        _, height, width, _ = network.inputs[0].shape or ()
        self.size = (width or 224, height or 224)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        """A picture that cannot be read gets the class -1, and does not stop the job."""
        result = {"path": row["path"], "class": -1, "score": 0.0, "worker": os.getpid()}
        try:
            with Image.open(io.BytesIO(row["bytes"])) as picture:
                upright = ImageOps.exif_transpose(picture).convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError):
            return result
        pixels = np.asarray(upright.resize(self.size, Image.Resampling.BILINEAR))
        output = self.network.outputs[0]
        scores = self.network.run([pixels[None]])[output.name].ravel()
        real = (scores.astype(np.float64) - output.zero_point) * (output.scale or 1)
        return result | {"class": int(real.argmax()), "score": float(real.max())}


def start_cluster(processors: int, spare_home: str) -> None:
    name = "ray_bootstrap_config.yaml"
    if not (Path.home() / name).exists():
        Path(spare_home, name).write_text("{}\n")
        os.environ["PYTHONUSERBASE"] = site.getuserbase()  # where `pip install --user` put things
        os.environ["HOME"] = spare_home
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init("local", num_cpus=processors, include_dashboard=False)


def score(network: ferrule.Network, given: argparse.Namespace) -> None:
    pictures = ray.data.read_binary_files(
        given.pictures, include_paths=True, file_extensions=["jpg", "jpeg", "png"]
    )
    pictures.map(
        Scorer,
        fn_constructor_args=[network],
        compute=ray.data.ActorPoolStrategy(size=given.workers),
        num_cpus=given.threads,
    ).write_csv(given.results)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies a folder of pictures.")
    parser.add_argument("model")
    parser.add_argument("pictures", help="a folder that every worker can read")
    parser.add_argument("results", help="a folder for the CSV files")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--address", help="a running cluster; by default, one is started here")
    given = parser.parse_args()

    network = ferrule.load(given.model, threads=given.threads)
    with tempfile.TemporaryDirectory() as spare_home:
        if given.address:
            ray.init(given.address)
        else:  # with one processor more, for reading and writing
            start_cluster(given.workers * given.threads + 1, spare_home)
        try:
            score(network, given)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
