"""Hub safetensors -> GGUF without torch. Only SmolLM2 (llama) and MiniLM (bert).  usage: to_gguf.py REPO OUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

d = Path(snapshot_download(sys.argv[1], allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
c, tok, tc = (json.loads((d / f).read_text()) for f in ("config.json", "tokenizer.json", "tokenizer_config.json"))
arch, layers, heads = c["model_type"], c["num_hidden_layers"], c["num_attention_heads"]
w = gguf.GGUFWriter(sys.argv[2], arch)
w.add_block_count(layers)
w.add_context_length(c["max_position_embeddings"])
w.add_head_count(heads)
w.add_embedding_length(c["hidden_size"])
w.add_feed_forward_length(c["intermediate_size"])
vocab = sorted(tok["model"]["vocab"], key=tok["model"]["vocab"].get)
special = {t["content"] for t in tok["added_tokens"] if t["special"]}
w.add_token_types([3 if t in special else 1 for t in vocab])
if arch == "llama":
    w.add_head_count_kv(c["num_key_value_heads"])
    w.add_layer_norm_rms_eps(c["rms_norm_eps"])
    w.add_rope_freq_base(c["rope_theta"])
    w.add_tokenizer_model("gpt2")
    w.add_tokenizer_pre("smollm")
    w.add_token_list(vocab)
    w.add_token_merges(tok["model"]["merges"])
    w.add_bos_token_id(c["bos_token_id"])
    w.add_eos_token_id(c["eos_token_id"])
    w.add_add_bos_token(False)
    w.add_chat_template(tc["chat_template"])
else:
    w.add_layer_norm_eps(c["layer_norm_eps"])
    w.add_causal_attention(False)
    w.add_pooling_type(gguf.PoolingType.MEAN)
    w.add_token_type_count(2)
    w.add_tokenizer_model("bert")
    w.add_token_list(
        [t if t[0] == "[" and t[-1] == "]" else t[2:] if t.startswith("##") else "\u2581" + t for t in vocab]
    )
    w.add_bos_token_id(101)
    w.add_eos_token_id(102)
    w.add_sep_token_id(102)
    w.add_unk_token_id(100)
    w.add_pad_token_id(0)
names = gguf.get_tensor_name_map({"llama": gguf.MODEL_ARCH.LLAMA, "bert": gguf.MODEL_ARCH.BERT}[arch], layers)
raw = np.memmap(d / "model.safetensors", np.uint8, "r")
n = int(raw[:8].view("<u8")[0])
for name, t in json.loads(bytes(raw[8 : 8 + n])).items():
    if name == "__metadata__" or name.startswith("pooler") or name.endswith("position_ids"):
        continue
    b = np.asarray(raw[8 + n + t["data_offsets"][0] : 8 + n + t["data_offsets"][1]])
    a = ((b.view("<u2").astype("<u4") << 16) if t["dtype"] == "BF16" else b).view("<f4").reshape(t["shape"])
    if h := {"q_proj": heads, "k_proj": c.get("num_key_value_heads")}.get(name.split(".")[-2]):
        a = a.reshape(h, 2, -1, a.shape[1]).swapaxes(1, 2).reshape(a.shape)
    name = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if a.ndim == 2 and not name.startswith(("position_embd", "token_types")):
        w.add_tensor(
            name, gguf.quants.quantize(a, gguf.GGMLQuantizationType.Q8_0), raw_dtype=gguf.GGMLQuantizationType.Q8_0
        )
    else:
        w.add_tensor(name, a)
w.write_header_to_file()
w.write_kv_data_to_file()
w.write_tensors_to_file()
w.close()
