"""What the options come to for one tokenizer: the ids to put around each sample, and the columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from streamtok.encode.traits import Template
from streamtok.errors import UsageError
from streamtok.options import Content

if TYPE_CHECKING:
    from streamtok.encode.encoder import Encoder

IGNORED = -100  # the label of a token that is not trained on


@dataclass(frozen=True)
class Recipe:
    content: Content
    dtype: str
    template: Template  # of each row
    # An end token that follows the last text directly, and so counts as part of it: only a last window has it.
    text_eos: int | None
    pad_id: int | None
    cls_place: int | None = None  # in the template, of the token that a window with no answer points at

    @property
    def max_length(self) -> int | None:
        return self.content.max_length or (self.content.pack if self.content.truncate else None)

    @property
    def has_windows(self) -> bool:
        return bool(self.content.max_length and not self.content.truncate and not self.content.chat)

    @property
    def special_count(self) -> int:
        return sum(isinstance(item, int) for item, _ in self.template)

    @property
    def end_id(self) -> int | None:
        """The token that ends every sample, if one does."""
        last = self.template[-1][0]
        return last if isinstance(last, int) else self.text_eos

    def schema(self, kept: pa.Schema | None = None) -> pa.Schema:
        """The dataset's columns."""
        content = self.content
        columns = {"input_ids": pa.list_(pa.type_for_alias(self.dtype))}
        if content.pack:
            columns |= {"sample_ids": pa.list_(pa.int64()), "seq_lengths": pa.list_(pa.int32())}
        else:
            columns["sample_id"] = pa.int64()
        if self.has_windows:
            columns["window"] = pa.int32()
        if content.pair_field:
            columns["token_type_ids"] = pa.list_(pa.int8())
        if self.pad_id is not None:
            columns["attention_mask"] = pa.list_(pa.int8())
        if content.chat:
            columns["labels"] = pa.list_(pa.int32())
        if content.offsets:
            columns["offset_mapping"] = pa.list_(pa.list_(pa.int32(), 2))
        if content.answers_field:
            columns |= {"start_positions": pa.int32(), "end_positions": pa.int32()}
        for name in kept.names if kept else ():
            if name in columns or name == "attention_mask":  # readers take that one for padding
                raise UsageError(
                    f'--keep {name}: "{name}" is the name of one of streamtok\'s own columns. Leave it out.'
                )
        return pa.schema([*columns.items(), *(kept or ())])


def make_recipe(content: Content, encoder: Encoder) -> Recipe:
    traits = encoder.traits
    template = traits.pair if content.pair_field else traits.single
    if content.no_special_tokens or content.chat:  # a chat template writes its own
        template = tuple(entry for entry in template if isinstance(entry[0], str))
    last, last_type = template[-1]
    text_eos = None
    if content.eos and isinstance(last, str):
        text_eos = encoder.token_id("eos", content.eos_token)
    elif content.eos and (content.eos_token or not content.pack):
        eos_id = encoder.token_id("eos", content.eos_token)
        template += ((eos_id, last_type),) if eos_id != last else ()
    pads = content.pad or content.tail == "pad"
    pad_id = encoder.token_id("pad", content.pad_token) if pads else None
    cls_id = encoder.engine.token_to_id(encoder.spec.config.get("cls_token", ""))
    cls_place = next((place for place, (item, _) in enumerate(template) if item == cls_id), None)
    recipe = Recipe(content, traits.dtype, template, text_eos, pad_id, cls_place)
    _check_room(recipe)
    return recipe


def _check_room(recipe: Recipe) -> None:
    if recipe.max_length is None:
        return
    specials = recipe.special_count + (recipe.content.truncate and recipe.text_eos is not None)
    room = recipe.max_length - specials
    if room < 1:
        raise UsageError(f"a row of {recipe.max_length} tokens has no room for text beside {specials} special tokens.")
    if recipe.content.stride >= room:
        raise UsageError(
            f"--stride {recipe.content.stride} would never move on: --max-length {recipe.max_length} holds "
            f"{room} tokens of text. Pass a stride below {room}."
        )
