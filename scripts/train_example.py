"""Train a tiny language model on the CPU, straight from a dataset. Needs PyTorch.

streamtok convert corpus/ -o out -t openai-community/gpt2 --eos
python scripts/train_example.py out
"""

import argparse
import json

import torch
from torch import nn
from torch.utils.data import DataLoader

import streamtok

CONTEXT, WIDTH, BATCH = 64, 64, 8


class TinyModel(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        return self.head(self.layer(self.tokens(ids) + self.places.weight, causal, is_causal=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()

    dataset = streamtok.open(arguments.dataset)
    # One token more than the context: each token's target is the next.
    blocks = dataset.blocks(CONTEXT + 1).shuffled(seed=0)
    torch.manual_seed(0)
    model = TinyModel(vocabulary_size(dataset))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step, batch in zip(range(arguments.steps), DataLoader(blocks, batch_size=BATCH), strict=False):
        ids = batch["input_ids"]
        targets = batch.get("labels", ids)[:, 1:]
        loss = nn.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.3f}")


def vocabulary_size(dataset: streamtok.Dataset) -> int:
    tokenizer = json.loads((dataset.tokenizer_path / "tokenizer.json").read_bytes())
    return max([len(tokenizer["model"]["vocab"]), *(token["id"] + 1 for token in tokenizer["added_tokens"])])


if __name__ == "__main__":
    main()
