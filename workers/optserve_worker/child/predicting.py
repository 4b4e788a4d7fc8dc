"""Writes a prediction's file, in the solver process."""

from dataclasses import dataclass

from optserve.data.encoding.counts import Counts
from optserve_store import s3
from optserve_store.predictions import PredictionSpec, Ready
from optserve_worker.protocol import Desk, Done, Errand


@dataclass(frozen=True)
class Predict(Errand):
    spec: PredictionSpec
    ready: Ready
    folder: str

    def run(self, desk: Desk) -> Done:
        from optserve.predicting import files

        spec, ready, counts = self.spec, self.ready, Counts()
        key = f"{self.folder}/predictions.{spec.format}"
        path, dataset = desk.blobs.path(key), desk.shelf.open(ready.arrays)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            for counts in files.write(ready.predictor, dataset, path, spec.format, spec.keep, spec.unseen):
                if desk.cancelled():
                    return Done({"counts": counts.to_json()})
            desk.blobs.publish(self.folder)
            if spec.url is not None:
                s3.put(spec.url, path)
            return Done({"counts": counts.to_json(), "output": key, "output_bytes": path.stat().st_size})
        finally:
            desk.blobs.evict(self.folder)
