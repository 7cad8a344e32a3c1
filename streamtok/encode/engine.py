"""One face for both `tokenizers` APIs. Every id that streamtok writes comes from here."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec
import tokenizers

from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import UsageError

if TYPE_CHECKING:  # an engine can load before NumPy does: see head_start.py
    from streamtok.ragged import Array, Ragged

_library: Any = tokenizers  # the two lines have different stubs
_PARALLELISM = "TOKENIZERS_PARALLELISM"
V1 = hasattr(tokenizers, "CompiledTokenizer")


class Engine:
    """A loaded tokenizer. With `literal`, special-token text is encoded as any other text."""

    def __init__(self, spec: TokenizerSpec, *, literal: bool = False, document: dict[str, Any] | None = None) -> None:
        """Pass `spec.document()` if it is at hand. Several threads may encode at once."""
        self.spec = spec
        self.literal = literal
        document = document or spec.document()
        if not V1 and document.get("version", "1.0") != "1.0":
            raise UsageError(
                f"{spec.path} was saved by tokenizers 1.x, and {tokenizers.__version__} cannot read it. "
                "Pass the model's original tokenizer.json, or install tokenizers 1.x."
            )
        text = msgspec.json.encode(document).decode()
        del document
        try:
            self._tokenizer = _library.Tokenizer.from_str(text)
            del text
            if V1:
                self._tokenizer = self._tokenizer.compile()
            else:
                self._tokenizer.encode_special_tokens = literal
        except Exception as error:  # 0.23 raises nothing narrower
            remedy = " Version 0.23 may: pip install 'tokenizers<1'" if V1 else ""
            raise UsageError(
                f"tokenizers {tokenizers.__version__} cannot load {spec.path}: {error}.{remedy}"
            ) from error
        added = self._tokenizer.added_tokens if V1 else self._tokenizer.get_added_tokens_decoder()
        self.special_tokens: dict[int, str] = {id_: token.content for id_, token in added.items() if token.special}

    def token_to_id(self, token: str) -> int | None:
        id_: int | None = self._tokenizer.token_to_id(token)
        return id_

    def id_to_token(self, id_: int) -> str | None:
        token: str | None = self._tokenizer.id_to_token(id_)
        return token

    def decode(self, ids: Sequence[int] | Array) -> str:
        """The text of `ids`, special tokens included."""
        return str(self._tokenizer.decode(list(map(int, ids)), skip_special_tokens=False))

    def encode_whole(self, text: str, pair: str | None = None, special_tokens: bool = True) -> list[int]:
        """What plain `tokenizers` gives: no cuts and no memo."""
        return list(self._encodings([text if pair is None else (text, pair)], special_tokens, self.literal)[0].ids)

    def encode_typed(self, text: str, pair: str | None = None) -> list[tuple[int, int]]:
        """`(id, type_id)` for each token, the post-processor's included."""
        if V1:
            encoding = self._encodings([text if pair is None else (text, pair)], True, self.literal)[0]
        else:  # its quicker call leaves out the type of a pair's second text
            encoding = self._tokenizer.encode(text, pair)
        return list(zip(encoding.ids, encoding.type_ids, strict=True))

    def encode_batch(self, texts: Sequence[str], dtype: str, *, literal: bool | None = None) -> Ragged:
        """The ids of each text, without the post-processor's. Only 1.x can set `literal` for one call."""
        import numpy as np

        from streamtok.ragged import Ragged

        encodings = self._encodings(texts, False, self.literal if literal is None else literal)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        total = int(lengths.sum())
        if V1 and total > 24 * len(encodings):
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return Ragged.from_lengths(np.concatenate(arrays, dtype=dtype, casting="unsafe"), lengths)
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return Ragged.from_lengths(np.fromiter(ids, dtype, total), lengths)

    def _encodings(self, inputs: Sequence[Any], special_tokens: bool, literal: bool) -> Any:
        try:
            with _THREADS.off():
                if V1:
                    return self._tokenizer.encode_batch(
                        inputs, add_special_tokens=special_tokens, encode_special_tokens=literal
                    )
                return self._tokenizer.encode_batch_fast(inputs, add_special_tokens=special_tokens)
        except MemoryError:
            raise
        except Exception as error:  # such as an unknown character where the vocabulary has no unknown token
            raise UsageError(f"Tokenizer {self.spec.name} cannot encode this input: {error}.") from error


class _ThreadSetting:
    """Tasks are what runs side by side, so the engine's own threads are off during a call.

    Both lines keep that setting for the whole process, which may be the caller's. The last call to end puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._undo = ExitStack()

    @contextmanager
    def off(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._change()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._undo.close()

    def _change(self) -> None:
        if V1:
            self._undo.callback(_library.set_max_threads, _library.get_max_threads())
            _library.set_max_threads(1)
            return
        if _PARALLELISM in os.environ:
            self._undo.callback(os.environ.__setitem__, _PARALLELISM, os.environ[_PARALLELISM])
        else:
            self._undo.callback(os.environ.pop, _PARALLELISM, None)
        os.environ[_PARALLELISM] = "false"


_THREADS = _ThreadSetting()
