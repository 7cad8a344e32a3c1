import os
from pathlib import Path

import pytest
import zstandard

from streamtok.encode.encoder import Encoder
from streamtok.encode.spec import locate
from tests.encode.families import VARIANTS, write

PACKED = ["llama3", "deepseek", "mistral", "mistral-legacy"]
ON_HUB = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.fixture(scope="session", params=VARIANTS)
def variant(request, tmp_path_factory):
    """An encoder for each construction of tokenizer."""
    return Encoder(locate(write(tmp_path_factory.mktemp("variant"), *VARIANTS[request.param])))


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("STREAMTOK_TEST_DATA"):
        pytest.skip("STREAMTOK_TEST_DATA is not set")
    return Path(os.environ["STREAMTOK_TEST_DATA"])


@pytest.fixture(scope="module", params=PACKED + ON_HUB)
def real(request, test_data, tmp_path_factory):
    """An encoder for each of some published tokenizers."""
    name = request.param
    if name in PACKED:
        with zstandard.open(test_data / "tokenizers" / f"{name}.tokenizer.json.zst") as packed:
            path = tmp_path_factory.mktemp("real") / "tokenizer.json"
            path.write_bytes(packed.read())
        name = str(path)
    return Encoder(locate(name))
