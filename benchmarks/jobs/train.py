"""A plain training loop."""

import random

import torch

import measured
import models

args = measured.options(
    __doc__,
    model="llama",
    batch_size=4,
    length=224,
    layers=6,
    words=models.WORDS,
    width=1024,
    steps=4,
    optimizer="AdamW",
    checkpoint="",
    autocast=False,
    compile=False,
    varying=False,
    paste="",
)
measured.cap_pytorch(args.cap)
model = models.build(args.model, args.layers, args.words, args.width).cuda()
models.checkpoint_layers(model, args.checkpoint)
optimizer = getattr(torch.optim, args.optimizer)(model.parameters(), lr=1e-5)
exec(args.paste)
forward = torch.compile(model) if args.compile else model
chance = random.Random(0)
for _ in range(args.steps):
    length = chance.randrange(args.length // 4, args.length) if args.varying else args.length
    inputs = models.batch(args.model, args.batch_size, length, args.words, args.width)
    with torch.autocast("cuda", torch.bfloat16, enabled=args.autocast):
        loss = forward(**inputs)["loss"]
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
measured.print_pytorchs_peaks()
