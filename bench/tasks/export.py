"""Export the models of bench/tasks, each with data as a user would keep it, and with unseen samples to judge it on.

    exporter/bin/pip install torch transformers timm onnx pillow gguf;  apt-get install espeak-ng sox
    exporter/bin/python bench/tasks/export.py SETS DIR [NAME ...]

SETS has clones of these, with their authors' labels: EliSchwartz/imagenet-sample-images,
clairett/pytorch-sentiment-classification, PhilipMay/stsb-multi-mt and pytorch/examples.
Each model gets a folder with model.onnx, a file or folder called data, and unseen.npz. That last is
made by transformers, so it shares no code with onnxfit, and no sample with the data.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

GIVEN, UNSEEN, UNSEEN_TEXTS = 100, 400, 20
WINDOW, GIVEN_WINDOWS, UNSEEN_WINDOWS = 128, 32, 32
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def export(model, folder, inputs, outputs, name="model.onnx"):
    """`inputs` has the arrays of many samples, and `outputs` the fields of the model's result."""

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            result = self.model(**dict(zip(inputs, tensors, strict=True)))
            return result if isinstance(result, torch.Tensor) else tuple(result[each] for each in outputs)

    sample = tuple(torch.tensor(array[:1]) for array in inputs.values())
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(Wrapped().eval(), sample, str(folder / name), **names, opset_version=17, dynamo=False)


def photos(sets, folder):
    """Copy some to the data. Returns the others, and their classes."""
    files = sorted((sets / "imagenet-sample-images").glob("*.JPEG"))
    order = np.random.default_rng(0).permutation(len(files))
    (folder / "data").mkdir(exist_ok=True)
    for place in order[:GIVEN]:
        shutil.copy(files[place], folder / "data")
    labels = order[GIVEN : GIVEN + UNSEEN]
    return [Image.open(files[place]).convert("RGB") for place in labels], labels


def normalized(images, statistics=IMAGENET):
    pixels = (np.stack(images) / 255 - statistics["image_mean"]) / statistics["image_std"]
    return np.float32(pixels.transpose(0, 3, 1, 2))


def centre_crop(image):
    scale = 256 / min(image.size)
    image = image.resize([int(side * scale) for side in image.size], Image.Resampling.BICUBIC)
    left, top = ((side - 224) // 2 for side in image.size)
    return image.crop((left, top, left + 224, top + 224))


def image_classifier(model, input_name, sets, folder, statistics=IMAGENET):
    images, labels = photos(sets, folder)
    settings = {"image_processor_type": "ConvNextImageProcessor", "size": 224, "crop_pct": 0.875, "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | statistics))
    inputs = {input_name: normalized([centre_crop(each) for each in images], statistics)}
    export(model, folder, inputs, ["logits"])
    return inputs | {"labels": labels}


def hub_classifier(repo, statistics, sets, folder):
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(repo, attn_implementation="eager")
    return image_classifier(model, "pixel_values", sets, folder, statistics)


def mobilenet(name, sets, folder):
    import timm

    return image_classifier(timm.create_model(name, pretrained=True), "x", sets, folder)


def detr(sets, folder):
    from transformers import DetrForObjectDetection

    images, _ = photos(sets, folder)
    settings = {"image_processor_type": "DetrImageProcessor", "size": {"height": 320, "width": 320}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | IMAGENET))
    inputs = {"pixel_values": normalized([each.resize((320, 320), Image.Resampling.BILINEAR) for each in images[:250]])}
    export(DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), folder, inputs, ["logits", "pred_boxes"])
    return inputs


def text_model(repo, kind, output, folder, *texts, length=64, **settings):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = dict(tokenizer(*texts, padding="max_length", truncation=True, max_length=length, return_tensors="np"))
    model = getattr(transformers, kind).from_pretrained(repo, dtype="float32", attn_implementation="eager", **settings)
    export(model, folder, inputs, [output])
    return inputs


def rows_of(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    return [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]


def sentiment(sets, folder):
    source = sets / "pytorch-sentiment-classification/data/SST2"
    with (folder / "data.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("sentence", "label"), *rows_of(source / "test.tsv", "\t")[:GIVEN]])
    texts, labels = zip(*rows_of(source / "dev.tsv", "\t")[:UNSEEN], strict=True)
    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    inputs = text_model(repo, "AutoModelForSequenceClassification", "logits", folder, list(texts))
    return inputs | {"labels": np.array(labels, int)}


def sentence_pairs(sets):
    given, unseen = (rows_of(sets / f"stsb-multi-mt/data/stsb-en-{part}.csv") for part in ("dev", "test"))
    first, second, scores = zip(*unseen[:UNSEEN], strict=True)
    return given[:GIVEN], list(first), list(second), np.array(scores, float)


def embedder(sets, folder):
    given, first, second, scores = sentence_pairs(sets)
    (folder / "data.txt").write_text("\n".join(row[0] for row in given), encoding="utf-8")
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    return text_model(repo, "AutoModel", "last_hidden_state", folder, first + second) | {"labels": scores}


def reranker(sets, folder):
    given, first, second, scores = sentence_pairs(sets)
    lines = (json.dumps({"query": query, "passage": passage}) for query, passage, _ in given)
    (folder / "data.jsonl").write_text("\n".join(lines))
    repo, kind = "cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification"
    return text_model(repo, kind, "logits", folder, first, second, length=96) | {"labels": scores}


def paragraphs(sets, part):
    text = (sets / f"examples/word_language_model/data/wikitext-2/{part}.txt").read_text(encoding="utf-8")
    lines = [line.strip() for line in text.splitlines() if len(line) > 700]
    return [lines[place] for place in np.random.default_rng(0).permutation(len(lines))]


def sentences(sets, part, count):
    found = (each for paragraph in paragraphs(sets, part) for each in paragraph.split(" . "))
    return [f"{each}." for each in found if re.fullmatch("[A-Z][A-Za-z ,]{50,130}", each)][:count]


def tagger(sets, folder):
    (folder / "data.txt").write_text("\n".join(sentences(sets, "valid", GIVEN)))
    unseen = sentences(sets, "test", UNSEEN)
    return text_model("dslim/bert-base-NER", "AutoModelForTokenClassification", "logits", folder, unseen, length=48)


def language_model(repo, sets, folder):
    (folder / "data.txt").write_text("\n".join(paragraphs(sets, "valid")[:GIVEN_WINDOWS]), encoding="utf-8")
    unseen = paragraphs(sets, "test")[:UNSEEN_WINDOWS]
    return text_model(repo, "AutoModelForCausalLM", "logits", folder, unseen, length=WINDOW, use_cache=False)


def llama(repo, sets, folder):
    """With model.gguf, in float32, and the text of its unseen samples, for llama.cpp."""
    import gguf
    import transformers

    inputs = language_model(repo, sets, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    (folder / "unseen.txt").write_text("\n".join(tokenizer.batch_decode(inputs["input_ids"])), encoding="utf-8")
    model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    vocabulary = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in vocabulary["merges"]])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():  # A tied head is not among them.
        array = weight.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves.
            array = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    return inputs


def spoken(text, *sox_output):
    wave = subprocess.run(["espeak-ng", "--stdout", text], capture_output=True, check=True).stdout
    return subprocess.run(["sox", "-t", "wav", "-", *sox_output], input=wave, capture_output=True, check=True).stdout


def whisper(sets, folder):
    """decoder.onnx stays float. It is given the tokens of the true text, and judges the encoder by predicting them."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", use_cache=False)
    processor.feature_extractor.save_pretrained(folder)
    (folder / "data").mkdir(exist_ok=True)
    for number, text in enumerate(sentences(sets, "valid", 40)):
        spoken(text, folder / f"data/{number}.flac")
    texts = sentences(sets, "test", 250)
    waves = [np.frombuffer(spoken(text, "-t", "f32", "-r", "16k", "-"), np.float32) for text in texts]
    inputs = dict(processor.feature_extractor(waves, sampling_rate=16000, return_tensors="np"))
    export(model.model.encoder, folder, inputs, ["last_hidden_state"])

    processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
    spaced = [f" {text}" for text in texts]
    labels = processor.tokenizer(spaced, padding="max_length", max_length=48, truncation=True, return_tensors="np")

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tokens, encoded):
            given = {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
            return self.model(**given, encoder_outputs=(encoded,)).logits.argmax(-1)

    given = {"tokens": labels.input_ids, "encoded": np.zeros((1, 1500, model.config.d_model), np.float32)}
    export(Decoder(), folder, given, ["next"], "decoder.onnx")
    return inputs | {"labels": labels.input_ids}


def speech(sets, folder):
    """Only the data of whisper-tiny. applications.py says how its models are exported."""
    from transformers import WhisperFeatureExtractor

    (folder / "data").mkdir(exist_ok=True)
    for number, text in enumerate(sentences(sets, "valid", 40)):
        spoken(text, folder / f"data/{number}.wav")
    texts = sentences(sets, "test", UNSEEN_TEXTS)
    waves = [np.frombuffer(spoken(text, "-t", "f32", "-r", "16k", "-"), np.float32) for text in texts]
    extractor = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    return dict(extractor(waves, sampling_rate=16000, return_tensors="np"))


def translation(sets, folder):
    """Likewise for t5-small."""
    from transformers import AutoTokenizer

    rows, firsts, _, _ = sentence_pairs(sets)
    given, unseen = (
        [f"translate English to German: {each}" for each in part] for part in ([row[0] for row in rows], firsts)
    )
    (folder / "data.txt").write_text("\n".join(given), encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    return dict(
        tokenizer(unseen[:UNSEEN_TEXTS], padding="max_length", truncation=True, max_length=64, return_tensors="np")
    )


MODELS = {
    "speech": speech,
    "translation": translation,
    "resnet50": partial(hub_classifier, "microsoft/resnet-50", IMAGENET),
    "vit": partial(hub_classifier, "google/vit-base-patch16-224", HALVES),
    "mobilenet_small": partial(mobilenet, "mobilenetv3_small_100.lamb_in1k"),
    "mobilenet_large": partial(mobilenet, "mobilenetv3_large_100.ra_in1k"),
    "mobilenet_v2": partial(mobilenet, "mobilenetv2_100.ra_in1k"),
    "efficientnet": partial(mobilenet, "efficientnet_b0.ra_in1k"),
    "sentiment": sentiment,
    "embedder": embedder,
    "reranker": reranker,
    "detr": detr,
    "tagger": tagger,
    "whisper": whisper,
    "gpt2": partial(language_model, "openai-community/gpt2"),
    "smollm2": partial(llama, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "smollm2_360m": partial(language_model, "HuggingFaceTB/SmolLM2-360M-Instruct"),
}

if __name__ == "__main__":
    sets, root, names = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    for name in names or MODELS:
        if not (unseen := root / name / "unseen.npz").exists():
            unseen.parent.mkdir(parents=True, exist_ok=True)
            np.savez(unseen, **MODELS[name](sets, unseen.parent))
        print(name, flush=True)
