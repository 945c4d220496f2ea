"""A pretrained transformer, fine-tuned on the text over the shared folds.

It downloads a model and wants a GPU, so it runs only when asked for:

    pip install -e ".[transformer]"
    python src/14_transformer.py --device cuda
"""

from foldstack import train
from foldstack.models import Transformer

model = Transformer(
    "FacebookAI/xlm-roberta-base",  # a name on the Hugging Face Hub, or a folder
    text=None,  # a column or two, such as ["premise", "hypothesis"]; None finds them
    max_length=256,
    # From here on, any of transformers.TrainingArguments.
    num_train_epochs=3,
    learning_rate=2e-5,
    per_device_train_batch_size=32,
    weight_decay=0.01,
    warmup_steps=0.1,
)

if __name__ == "__main__":
    train(model)
