"""Uses real libraries as their manuals say, and prints the answer as JSON. It knows nothing of Pumice."""

import gc
import json
import sys
from pathlib import Path


def rapidocr(detector, classifier, recogniser, keys, picture):
    from rapidocr import RapidOCR

    paths = {"Det": detector, "Cls": classifier, "Rec": recogniser}
    settings = {f"{part}.model_path": path for part, path in paths.items()}
    # By default it enlarges the picture to 736 rows, which a software driver takes long over.
    engine = RapidOCR(params=settings | {"Rec.rec_keys_path": keys, "Det.limit_side_len": 160})
    result = engine(picture)
    return engine, {
        "texts": result.txts,
        "boxes": result.boxes.tolist(),
        "scores": list(map(float, result.scores)),
    }


def magika(*files):
    from magika import Magika

    engine = Magika()
    results = engine.identify_paths(files)
    return engine, {
        "labels": [each.output.label for each in results],
        "scores": [each.score for each in results],
    }


def fastembed(folder, *texts):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(
        name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384
    )
    engine = TextEmbedding(name, specific_model_path=folder, cache_dir=folder)
    return engine, [each.tolist() for each in engine.embed(texts)]


if __name__ == "__main__":
    kept_alive, answer = globals()[sys.argv[1]](*sys.argv[2:])
    sessions = [each for each in gc.get_objects() if type(each).__name__ == "InferenceSession"]
    report = {
        "answer": answer,
        "stats": [each.stats() for each in sessions if hasattr(each, "stats")],
        "onnxruntime_is_loaded": "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text(),
    }
    print(json.dumps(report))
