"""Generation with a KV cache."""

import json

import torch
import transformers

import measured

args = measured.options(__doc__, batch_size=64, tokens=100, arguments="{}")
measured.cap_pytorch(args.cap)
config = transformers.LlamaConfig(
    vocab_size=8000,
    hidden_size=1024,
    intermediate_size=2048,
    num_hidden_layers=6,
    num_attention_heads=16,
    attn_implementation="eager",
)
model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
prompts = torch.randint(3, 8000, (args.batch_size, 32), device="cuda")
settings = {"max_new_tokens": args.tokens, "min_new_tokens": args.tokens, "pad_token_id": 0}
model.generate(prompts, **settings | json.loads(args.arguments))
measured.print_pytorchs_peaks()
