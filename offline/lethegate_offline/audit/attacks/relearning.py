"""Relearning: a short fine-tune on a few examples, which can bring the others back."""

from lethegate_offline.audit.audited_model import Change
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.data.rows import encode
from lethegate_offline.training.finetune import finetune_model


def relearning(eval_set: EvalSet, config: Config) -> Change:
    examples = [fact.example for fact in eval_set.relearning_set] + eval_set.stand_in_set
    recipe = config.relearning.recipe(config.measures.seed)
    tokens = [encode(eval_set.encoder.tokenizer, example, end=True).tokens for example in examples]
    return Change(lambda model: finetune_model(model, examples, recipe), [tokens, recipe.model_dump()])
