"""The chips that the compiler knows, and its settings for each."""

SOCS = {
    "8gen2": {"soc_model": "43", "htp_arch": "73"},
    "8gen3": {"soc_model": "57", "htp_arch": "75"},
    "8elite": {"soc_model": "69", "htp_arch": "79"},
}
