"""Declares the keys for images: `vision` of `infer` and `agent`, and `agent.images`."""

from typing import Any

from nika.language.model import AgentImages
from nika.language.parser.blocks import Block, Key
from nika.language.parser.node_parsers import Converted, ListOf, Number, OneOf, String

_MAX_AGENT_IMAGES = 8
_LOCATION = String("a string that is not empty", r"[\s\S]+", is_template=True)


def _validate_image(**fields: Any) -> dict[str, Any]:
    if ("path" in fields) != (fields["source"] == "file"):
        raise ValueError("`source: file` goes with `path`, and `source: url` with `url`")
    return fields


def _validate_agent_image_count(images: list[Any]) -> list[Any]:
    if len(images) > _MAX_AGENT_IMAGES:
        raise ValueError(f"the maximum is {_MAX_AGENT_IMAGES} images, and there are {len(images):,}")
    return images


def _build_agent_images(save: Any = None, draw: dict[str, Any] | None = None) -> AgentImages:
    return AgentImages(save=save, draw_model=draw["model"] if draw else None)


_IMAGE = Block(
    {
        "source": Key(OneOf("file", "url"), "Where the image is.", required=True),
        "path": Key(_LOCATION, "The image's path."),
        "url": Key(_LOCATION, "The image's URL."),
    },
    one_of=("path", "url"),
    build=_validate_image,
)
INFER_VISION = ListOf(_IMAGE)
AGENT_VISION = Converted(ListOf(_IMAGE, "a list of one or more images", allow_empty=False), _validate_agent_image_count)

_IMAGE_MODEL = String(
    "a literal `provider/name` of `openai`, `gemini`, `xai`, `local` or `mock`",
    r"(?:openai|gemini|xai|local|mock)/(?![\s\S]*\$\{\{)\S+",
)
_DRAW = Block(
    {
        "model": Key(_IMAGE_MODEL, "The image model.", required=True),
        "max": Key(Number(1, 4), "The maximum number of images in one attempt; 1 by default."),
    }
)
AGENT_IMAGES = Block(
    {
        "save": Key(_LOCATION, "The path of the first image."),
        "draw": Key(_DRAW, "An image model that the agent may call."),
    },
    build=_build_agent_images,
)
