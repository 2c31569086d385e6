"""A Llama model under Hugging Face's Trainer."""

import json
import tempfile

import torch
import transformers

import measured
import models

args = measured.options(
    __doc__,
    batch_size=16,
    length=512,
    layers=8,
    words=models.WORDS,
    steps=4,
    evaluate=0,
    lora=False,
    half=False,
    pretrained=False,
    arguments="{}",
)
measured.cap_pytorch(args.cap)
folder = tempfile.TemporaryDirectory()
model = models.build("llama", args.layers, args.words)
if args.half:
    model = model.to(torch.bfloat16)
if args.pretrained:
    model.save_pretrained(folder.name)
    model = type(model).from_pretrained(folder.name, device_map="cuda", dtype="auto")
if args.lora:
    import peft

    config = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, config)


def examples(count: int) -> list[dict]:
    rows = torch.randint(args.words, (count, args.length))
    return [{"input_ids": row, "labels": row} for row in rows]


def accuracy(result: transformers.EvalPrediction) -> dict:
    return {"accuracy": float((result.predictions.argmax(-1) == result.label_ids).mean())}


settings = {
    "per_device_train_batch_size": args.batch_size,
    "per_device_eval_batch_size": 2,
    "max_steps": args.steps,
    "bf16": args.half,
    "eval_strategy": "steps" if args.evaluate else "no",
    "eval_steps": 2,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}
trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(folder.name, **settings | json.loads(args.arguments)),
    train_dataset=examples(512),
    eval_dataset=examples(args.evaluate) if args.evaluate else None,
    compute_metrics=accuracy if args.evaluate else None,
)
trainer.train()
measured.print_pytorchs_peaks()
