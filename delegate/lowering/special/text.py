"""Operators on strings."""

from tfemu.delegate.graph import EagerLayer, Value, require
from tfemu.delegate.layers.text import SkipGram
from tfemu.delegate.lowering.builder import Builder, support_types
from tfemu.delegate.lowering.registry import lowers
from tfemu.parsers.options import SkipGramOptions


@lowers("SKIP_GRAM")
def lower_skip_gram(builder: Builder, sentence: Value) -> EagerLayer:
    options = builder.options(SkipGramOptions)
    support_types(sentence, object)
    support_types(builder.output, object)
    require(sentence.size > 0, "its input holds no sentence")
    return SkipGram(options.ngram_size, options.max_skip_size, options.include_all_ngrams)
