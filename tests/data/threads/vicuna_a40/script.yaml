attn_implementation: flash_attention_2  # patched in; the installed flash-attn makes it version 1
optim: adamw_torch
padded: true
