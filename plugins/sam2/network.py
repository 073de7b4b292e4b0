"""SAM 2.1's heavy parts as stages: the image encoder, and attention to an object's memory."""

import torch
from pydantic import Field
from torch import Tensor
from transformers import Sam2VideoConfig, Sam2VideoModel

from instseg_ros.core.config import ModelConfig
from instseg_ros.models.base import Stages, Tensors
from instseg_ros.models.tracking import Engine, TrackerModel, Tracks
from instseg_ros.nn.stage import Stage
from instseg_ros.ops.warp import resize

from .decoder import Decoder
from .encoder import ATTENTION, encode
from .memory import POINTERS, Memoriser, Memory
from .tracks import Sam2Tracks

_STRIDE = 16


class Sam2Config(ModelConfig):
    input_size: int = Field(1024, ge=256, le=2048, multiple_of=32)


class Sam2(TrackerModel):
    config_class = Sam2Config

    def __init__(self, config: Sam2Config) -> None:
        super().__init__(config)
        size, cells = config.input_size, config.input_size // _STRIDE
        layout = Sam2VideoConfig(  # its defaults are the tiny model's
            image_size=size,
            prompt_encoder_config={"image_size": size},
            memory_attention_rope_feat_sizes=[cells, cells],
        )
        self.sam = sam = Sam2VideoModel(layout)
        sam.vision_encoder.backbone.set_attn_implementation(ATTENTION)
        self.register_load_state_dict_post_hook(Sam2._place_patches)
        with torch.device("cpu"):  # these hold tables of positions, which no checkpoint fills
            sam.memory_attention = type(sam.memory_attention)(layout)
            for name, owner in (("frame_positions", sam.vision_encoder.neck), ("memory_positions", sam.memory_encoder)):
                table = owner.position_encoding(torch.Size((1, 1, cells, cells)), "cpu", torch.float32)
                self.register_buffer(name, table.flatten(2).permute(2, 0, 1).clone(), persistent=False)

    def _place_patches(self, _: object) -> None:
        table = self.sam.vision_encoder.backbone._get_pos_embed((self.config.input_size // 4,) * 2)
        self.register_buffer("patch_positions", table.detach().contiguous(), persistent=False)

    @classmethod
    def adopt_published(cls, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        named = {f"sam.{name}": tensor for name, tensor in tensors.items()}
        if (tied := named.get("sam.shared_image_embedding.positional_embedding")) is not None:
            named["sam.prompt_encoder.shared_embedding.positional_embedding"] = tied.clone()
        return named

    def stages(self) -> dict[str, Stage]:
        remembered = "memories", "slots", "pointers", "pointer_times"
        return {
            "features": Stage(self, self.features, ("image",), ("fine", "middle", "coarse")),
            "recall": Stage(self, self.recall, ("coarse", *remembered), ("recalled",)),
        }

    def features(self, image: Tensor) -> Tensors:
        """At strides 4, 8 and 16, channels last."""
        fine, middle, coarse = encode(
            self.sam.vision_encoder, self.normalise(image), self.get_buffer("patch_positions")
        )
        levels = self.sam.mask_decoder.conv_s0(fine), self.sam.mask_decoder.conv_s1(middle), coarse
        return tuple(level.permute(0, 2, 3, 1) for level in levels)

    def recall(self, coarse: Tensor, memories: Tensor, slots: Tensor, pointers: Tensor, times: Tensor) -> Tensors:
        """The coarse features, once they have attended to one object's `Memory`."""
        sam, width = self.sam, self.sam.mem_dim
        frame_times = slots @ sam.memory_temporal_positional_encoding.flatten(1)
        frame_positions = self.get_buffer("memory_positions")[None] + frame_times[:, None, None]
        pieces = sam.hidden_dim // width  # a pointer is split into tokens as wide as a memory's
        pointer_positions = sam.temporal_positional_encoding_projection_layer(times).repeat(1, pieces)
        recalled = sam.memory_attention(
            coarse.reshape(-1, 1, sam.hidden_dim),
            torch.cat([each.reshape(-1, 1, width) for each in (memories, pointers)]),
            self.get_buffer("frame_positions"),
            torch.cat([each.reshape(-1, 1, width) for each in (frame_positions, pointer_positions)]),
            POINTERS * pieces,
        )
        return (recalled.reshape(coarse.shape),)

    def exercise(self, stages: Stages, first: Tensor, second: Tensor) -> None:
        coarse = stages["features"](first)[2]
        centre = torch.nn.functional.pad(torch.ones(1, 1, 1, 1, device=first.device), (1, 1, 1, 1))
        seen = Memoriser(self.sam).to(first.device, torch.float32)(coarse, resize(centre, first.shape[1:3]), True)
        stages["recall"](coarse, *Memory(seen, self.sam.no_object_pointer).inputs())

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """Frames of every shape are stretched to a square, as in training."""
        return self.config.input_size, self.config.input_size

    def tracks(self, engine: Engine, learns: bool, patience: int) -> Tracks:
        decoder, memoriser = Decoder(self.sam).to(engine.device), Memoriser(self.sam).to(engine.device)
        return Sam2Tracks(engine, decoder, memoriser, learns, patience)
