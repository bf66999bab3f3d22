"""
Uses libraries that need PyTorch's environment as their manuals say. It knows nothing of Pumice.

usage: libraries.py FUNCTION FOLDER [ARGUMENT...]

A function `make_*` writes a model into the folder. The others return what keeps their sessions alive, and an
answer, which is printed as JSON.
"""

import gc
import json
import string
import sys
import wave
from pathlib import Path

import numpy as np

TEXTS = ["Pumice floats.", "Granite is a heavy stone, and it sinks."]


def make_decoder(folder):
    import torch
    from optimum.exporters.onnx import main_export
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    # Large weights, so that the tokens vary.
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3)
    LlamaForCausalLM(config).save_pretrained(folder / "torch")
    main_export(str(folder / "torch"), folder, task="text-generation-with-past")


def decoder(folder, use_io_binding):
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM

    model = ORTModelForCausalLM.from_pretrained(
        folder, provider="CPUExecutionProvider", use_io_binding=use_io_binding == "True"
    )
    prompts = torch.tensor([[5, 17, 99, 3, 42], [0, 0, 7, 120, 64]])
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    result = model.generate(
        prompts,
        attention_mask=(prompts != 0).long(),
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return model, {"tokens": result.sequences.tolist(), "logits": torch.stack(result.logits).tolist()}


def make_encoder(folder, repository):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(repository, backend="onnx", model_kwargs={"export": True}).save(str(folder))
    optimise(folder, folder / "by_onnxruntime")


def optimise(folder, into):
    from optimum.onnxruntime import AutoOptimizationConfig, ORTModelForFeatureExtraction, ORTOptimizer

    model = ORTModelForFeatureExtraction.from_pretrained(folder, subfolder="onnx")
    ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O2(), into)


def optimised_encoder(folder):
    """Runs what `make_encoder` optimised, and what this process does."""
    import onnx
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    optimise(folder, folder / "by_this_process")
    tokens = AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    models, answers = [], []
    for name in ("by_onnxruntime", "by_this_process"):
        models.append(
            ORTModelForFeatureExtraction.from_pretrained(folder / name, file_name="model_optimized.onnx")
        )
        nodes = onnx.load(folder / name / "model_optimized.onnx").graph.node
        answers.append(
            {
                "fused": sorted({node.op_type for node in nodes if node.domain == "com.microsoft"}),
                "states": models[-1](**tokens).last_hidden_state[tokens.attention_mask == 1].tolist(),
            }
        )
    return models, answers


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), backend="onnx")
    return model, model.encode(TEXTS).tolist()


def make_detector(folder, *pictures):
    import torch
    from PIL import Image, ImageOps
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    # As it comes, its scores are all equal and its boxes cover the picture.
    network = model.model.eval()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d) and module.weight.requires_grad:
            torch.nn.init.kaiming_normal_(module.weight)

    def scale_to_its_input(layer, inputs):
        layer.weight.data /= torch.nn.functional.conv2d(inputs[0], layer.weight).std()

    head, hooks = network.model[-1], []
    for sides, scores in zip(head.cv2, head.cv3, strict=True):
        sides[-1].bias.data = -0.7 * (torch.arange(64.0) % 16)
        torch.nn.init.constant_(scores[-1].bias, -3.5)
        hooks += [each[-1].register_forward_pre_hook(scale_to_its_input) for each in (sides, scores)]
    pixels = np.stack([ImageOps.pad(Image.open(each), (160, 160), color=(114,) * 3) for each in pictures])
    with torch.no_grad():
        network(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    for hook in hooks:
        hook.remove()
    Path(model.export(format="onnx", imgsz=160, nms=True, iou=0.3, simplify=False)).rename(
        folder / "detector.onnx"
    )


def ultralytics(folder, *pictures):
    import onnx
    from ultralytics import YOLO

    assert "NonMaxSuppression" in {node.op_type for node in onnx.load(folder / "detector.onnx").graph.node}
    model = YOLO(folder / "detector.onnx", task="detect")
    return model, [model(picture, imgsz=160)[0].boxes.data.tolist() for picture in pictures]


def faster_whisper(folder, sound):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    with wave.open(sound) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768
    speech = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=200, speech_pad_ms=30))
    probabilities = get_vad_model()(audio[: 512 * 300])
    return get_vad_model(), {"speech": speech, "probabilities": probabilities.ravel().tolist()}


def make_diffusion(folder):
    import torch
    from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from optimum.exporters.onnx import main_export
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    words = ["<|startoftext|>", "<|endoftext|>"]
    words += [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    text = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    blocks = {"block_out_channels": (32, 64), "layers_per_block": 1}
    StableDiffusionPipeline(
        tokenizer=CLIPTokenizer(folder / "vocab.json", folder / "merges.txt", model_max_length=77),
        text_encoder=CLIPTextModel(
            CLIPTextConfig(**text, vocab_size=len(words), bos_token_id=0, eos_token_id=1)
        ),
        unet=UNet2DConditionModel(
            **blocks,
            sample_size=16,
            cross_attention_dim=32,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        ),
        vae=AutoencoderKL(
            **blocks, down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2
        ),
        scheduler=DDIMScheduler(clip_sample=False, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder / "torch")
    main_export(str(folder / "torch"), folder, task="text-to-image")


def diffusers(folder):
    import torch
    from optimum.onnxruntime import ORTDiffusionPipeline

    pipeline = ORTDiffusionPipeline.from_pretrained(folder, provider="CPUExecutionProvider")
    options = {"height": 32, "width": 32, "num_inference_steps": 3, "output_type": "np"}
    return pipeline, pipeline("a grey stone", generator=torch.manual_seed(0), **options).images.tolist()


if __name__ == "__main__":
    result = globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    if result:
        gc.collect()
        sessions = [each for each in gc.get_objects() if type(each).__name__ == "InferenceSession"]
        stats = [each.stats() for each in sessions if hasattr(type(each), "stats")]
        print("\n" + json.dumps({"answer": result[1], "stats": stats}))
