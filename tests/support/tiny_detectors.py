"""The configs of tiny detectors of transformers."""

import transformers


def tiny_detector(family):
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4}
    small = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 12}
    small |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_labels": 3}
    if family == "Yolos":
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        options = {"intermediate_size": 32, "image_size": [48, 80], "num_detection_tokens": 12}
        return transformers.YolosConfig(**sizes, **options, num_labels=3, initializer_range=0.2)
    if family == "Detr":
        backbone = transformers.ResNetConfig(**stages, out_features=["stage4"])
        return transformers.DetrConfig(backbone_config=backbone, **small, init_std=0.3)
    backbone = transformers.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
    necks = {"encoder_in_channels": [16, 16, 32], "decoder_in_channels": [32] * 3}
    return transformers.RTDetrConfig(
        backbone_config=backbone, encoder_hidden_dim=32, **necks, **small, initializer_range=0.2
    )
