"""Layers of well-known networks, by rank. Their maps and batches are left to the case."""

from __future__ import annotations

from typing import NamedTuple

from refconv.arguments import Shape


class Layer(NamedTuple):
    in_channels: int
    out_channels: int
    taps: int | Shape
    stride: int | Shape = 1
    dilation: int = 1
    groups: int = 1
    padding: str = "half"
    """``"half"`` of the span on both sides, ``"none"``, ``"causal"``, or TensorFlow's ``"same"``."""


LAYERS = {
    1: [
        Layer(80, 384, 3),  # Whisper
        Layer(384, 384, 3, stride=2),
        Layer(1, 512, 10, stride=5, padding="none"),  # wav2vec 2.0
        Layer(768, 768, 128, groups=16),
        Layer(1536, 1536, 4, groups=1536, padding="causal"),  # Mamba
        Layer(256, 256, 31, groups=256),  # Conformer
        Layer(256, 512, 1),
        Layer(64, 128, 2, dilation=16, padding="causal"),  # WaveNet
        Layer(128, 128, 7, dilation=3),  # HiFi-GAN
        Layer(128, 256, 16, stride=8),
    ],
    2: [
        Layer(3, 64, 7, stride=2),  # ResNet
        Layer(64, 64, 3),
        Layer(64, 256, 1),
        Layer(128, 128, 3, stride=2),
        Layer(256, 512, 1, stride=2),
        Layer(256, 256, 3),
        Layer(2048, 512, 1),
        Layer(128, 128, 3, groups=32),  # ResNeXt
        Layer(96, 96, 3, stride=2, groups=4),  # RegNet
        Layer(240, 240, 1, groups=3),  # ShuffleNet
        Layer(3, 32, 3, stride=2, padding="same"),  # MobileNet
        Layer(32, 32, 3, groups=32),
        Layer(144, 144, 3, stride=2, groups=144, padding="same"),
        Layer(144, 24, 1),
        Layer(240, 240, 5, groups=240),  # EfficientNet
        Layer(672, 672, 5, stride=2, groups=672, padding="same"),
        Layer(3, 96, 4, stride=4, padding="none"),  # ConvNeXt
        Layer(96, 96, 7, groups=96),
        Layer(96, 192, 2, stride=2, padding="none"),
        Layer(3, 192, 16, stride=16, padding="none"),  # ViT
        Layer(3, 384, 14, stride=14, padding="none"),  # DINOv2
        Layer(3, 64, 11, stride=4),  # AlexNet
        Layer(96, 256, 5, groups=2),
        Layer(128, 192, (1, 7)),  # Inception
        Layer(128, 128, (7, 1)),
        Layer(320, 256, 3, dilation=6),  # DeepLab
        Layer(64, 64, 3, padding="none"),  # U-Net
        Layer(128, 3, 3),  # an image decoder's last layer
        Layer(64, 128, 4, stride=2),  # DCGAN
        Layer(256, 255, 1),  # YOLO
        Layer(32, 32, 31, groups=32),  # RepLKNet
    ],
    3: [
        Layer(3, 64, (3, 7, 7), stride=(1, 2, 2)),  # 3D ResNet
        Layer(64, 64, 3),
        Layer(64, 128, 1, stride=2),
        Layer(64, 144, (1, 3, 3)),  # R(2+1)D
        Layer(144, 64, (3, 1, 1)),
        Layer(54, 54, 3, groups=54),  # X3D
        Layer(108, 108, 3, stride=(1, 2, 2), groups=108),
        Layer(1, 32, 3),  # 3D U-Net
        Layer(32, 64, 2, stride=2, padding="none"),
        Layer(32, 32, 7, groups=32),  # MedNeXt
        Layer(3, 96, (2, 4, 4), stride=(2, 4, 4), padding="none"),  # Video Swin
    ],
}
