"""The media tools. Their arguments are validated, but this engine does not run them."""

import re
from collections.abc import Iterable
from typing import Any

from nika.catalog.tools.declaration import (
    INVALID_ARGUMENT_CODE,
    UNKNOWN_VALUE,
    Args,
    ArgumentError,
    RequiredAccess,
    Tool,
    build_required_access,
    declare_any,
    declare_enum,
    declare_object,
    declare_parameter,
    validate_mode_arguments,
)


def _declare_integer(minimum: int, maximum: int, description: str = "") -> dict[str, Any]:
    return declare_parameter("integer", description, minimum=minimum, maximum=maximum)


def _declare_string_enum(choices: str) -> dict[str, Any]:
    return {"type": "string", "enum": choices.split()}


_STRING = {"type": "string"}
_PIXEL_SIZE = _declare_integer(1, 16384)
_COLOR = {"type": ["string", "array"], "items": _declare_integer(0, 255), "minItems": 3, "maxItems": 3}
_PALETTE = {"type": ["string", "array"], "items": _COLOR, "minItems": 2, "maxItems": 256}
_EFFECTS = declare_object(
    resize=declare_object(width=_PIXEL_SIZE, height=_PIXEL_SIZE, filter=_declare_string_enum("auto nearest bilinear")),
    crop=declare_object(
        "width",
        "height",
        x=_declare_integer(0, 16384),
        y=_declare_integer(0, 16384),
        width=_PIXEL_SIZE,
        height=_PIXEL_SIZE,
    ),
    levels=declare_object(brightness=_declare_integer(-255, 255), contrast=_declare_integer(-128, 128)),
    grayscale={},
    palette_map=declare_object(palette=_PALETTE),
    dither=declare_object(
        mode=_declare_string_enum("bayer2 bayer4 bayer8 blue_noise ign floyd_steinberg atkinson jjn"), palette=_PALETTE
    ),
    duotone=declare_object(dark={}, light={}),
    pixelate=declare_object("block", block=_declare_integer(2, 256)),
    halftone=declare_object(cell=_declare_integer(3, 64), angle={"enum": [0, 15, 45, 75]}),
    grain=declare_object(intensity=_declare_integer(0, 128)),
    vignette=declare_object(strength=_declare_integer(0, 255)),
    chromatic_aberration=declare_object(shift=_declare_integer(1, 16)),
    scanlines=declare_object(strength=_declare_integer(0, 255), period=_declare_integer(2, 64)),
    glitch=declare_object(
        line_shift=_declare_integer(0, 64), channel_shift=_declare_integer(0, 16), blocks=_declare_integer(0, 64)
    ),
    ascii=declare_object(cols=_declare_integer(2, 1024), emit=_declare_string_enum("png text ansi")),
)
_ASSET_PARAMETERS = {
    "model": declare_parameter("string", "The provider's model."),
    "output_dir": declare_parameter("string", "The output directory."),
    "filename_prefix": declare_parameter("string", "The start of each file's name."),
    "manifest": declare_parameter("boolean", "Save a provenance file too.", default=True),
    "metadata": declare_parameter("object", "Copied into the result and the manifest."),
    "timeout_ms": _declare_integer(1000, 600_000, "The timeout of each request."),
}
_CHART = declare_object(
    "type",
    type=_declare_string_enum("bar line area_band scatter heatmap"),
    **dict.fromkeys(("x", "y", "y_lo", "y_hi", "y2", "color", "title"), _STRING),
    width={"type": "integer"},
    height={"type": "integer"},
)


def _get_chart_access(args: Args) -> Iterable[RequiredAccess]:
    yield build_required_access("write", args.get("out"), "out")
    if "compile_to" in args and isinstance(path := args.get("out"), str):
        yield build_required_access("write", re.sub(r"(\.svg)+$", "", path) + ".vl.json", "out")
    if isinstance(data := args.get("data"), dict):
        yield build_required_access("read", data.get("path"), "data")


def _validate_chart(args: Args) -> Iterable[ArgumentError]:
    if args["out"] is not UNKNOWN_VALUE and not args["out"].endswith(".svg"):
        yield ArgumentError(INVALID_ARGUMENT_CODE, "a chart is saved as SVG, so `out` must end in `.svg`", "out")


def _get_image_access(args: Args) -> Iterable[RequiredAccess]:
    yield build_required_access("write", args.get("output_dir"), "output_dir", is_recursive=True)
    for name in ("image", "mask", "images"):
        if name in args:
            for path in args[name] if isinstance(args[name], list) else [args[name]]:
                yield build_required_access("read", path, name)


def _validate_image(args: Args) -> Iterable[ArgumentError]:
    yield from validate_mode_arguments(args, "mode", "generate", {"generate": "", "edit": "image? images? mask?"})
    if args.get("mode") == "edit" and ("image" in args) == ("images" in args):
        yield ArgumentError(INVALID_ARGUMENT_CODE, "`mode: edit` needs exactly one of `image` and `images`", "mode")
    if args.get("background") == "transparent" and args.get("format") == "jpeg":
        yield ArgumentError(INVALID_ARGUMENT_CODE, "a JPEG cannot be transparent; use png or webp", "background")


def _validate_effects(args: Args) -> Iterable[ArgumentError]:
    effects = [] if args["ops"] is UNKNOWN_VALUE else args["ops"]
    for index, effect in enumerate(effects):
        if isinstance(effect, dict) and len(effect) != 1:
            yield ArgumentError(INVALID_ARGUMENT_CODE, "each entry of `ops` names exactly one effect", "ops", (index,))
        elif isinstance(effect, dict) and "ascii" in effect and index < len(effects) - 1:
            yield ArgumentError(
                INVALID_ARGUMENT_CODE,
                "`ascii` produces the final output, so it must be the last effect",
                "ops",
                (index,),
            )


def _get_composition_access(args: Args) -> Iterable[RequiredAccess]:
    paths = args.get("inputs")
    for path in paths if isinstance(paths, list) else [paths]:
        yield build_required_access("read", path, "inputs")
    yield build_required_access("write", args.get("out"), "out")


def _validate_composition(args: Args) -> Iterable[ArgumentError]:
    yield from validate_mode_arguments(args, "layout", "grid", {"grid": "columns? rows?", "row": "", "column": ""})
    yield from validate_mode_arguments(args, "scale", "none", {"none": "", "fit": "cell?", "fill": "cell?"})
    if isinstance(args["out"], str) and not args["out"].lower().endswith(".png"):
        yield ArgumentError(INVALID_ARGUMENT_CODE, "the result is a PNG, so `out` must end in `.png`", "out")
    match args:
        case {"columns": int(columns), "rows": int(rows), "inputs": list(paths)} if columns * rows < len(paths):
            message = f"{columns} `columns` and {rows} `rows` cannot hold {len(paths)} `inputs`"
            yield ArgumentError(INVALID_ARGUMENT_CODE, message, "rows")


MEDIA_TOOLS = (
    Tool(
        name="nika:chart",
        description="Draw rows of data as an SVG chart.",
        parameters=declare_object(
            "data",
            "chart",
            "out",
            data=declare_parameter(
                ["array", "object"], "Flat objects, or `{path}` of a JSON file that holds them.", items={}
            ),
            chart={"description": "The kind of chart, and the fields on its axes.", **_CHART},
            out=declare_parameter("string", "The SVG file to write."),
            semantics=declare_parameter(
                "object",
                "What each field measures.",
                additionalProperties=_declare_string_enum(
                    "usd duration_ms tokens delta percent timestamp count category"
                ),
            ),
            compile_to=declare_enum("vega_lite", "Write the chart in this form too."),
        ),
        returns="the file's path, size and hashes",
        kind="media",
        get_required_access=_get_chart_access,
        find_argument_errors=_validate_chart,
    ),
    Tool(
        name="nika:image_generate",
        description="Generate or edit images with a provider.",
        parameters=declare_object(
            "prompt",
            "output_dir",
            prompt=declare_parameter("string", "The description of the image."),
            provider=declare_enum("local openai gemini xai mock", "The image provider."),
            mode=declare_enum("generate edit", "Start from nothing, or from images.", default="generate"),
            image=declare_parameter("string", "The file to edit."),
            images=declare_parameter("array", "The files to edit.", items=_STRING, minItems=1, maxItems=16),
            mask=declare_parameter("string", "A file that marks the area to edit."),
            n=_declare_integer(1, 10, "How many images."),
            aspect_ratio=declare_enum("1:1 16:9 9:16 4:3 3:4 3:2 2:3 21:9", "The aspect ratio."),
            size=declare_parameter("string", "`WIDTHxHEIGHT`, or `auto`."),
            quality=declare_enum("auto low medium high ultra", "The level of detail."),
            format=declare_enum("png jpeg webp", "The file type.", default="png"),
            compression=_declare_integer(0, 100, "For jpeg and webp."),
            background=declare_enum("auto transparent opaque", "What is behind the subject."),
            seed=declare_parameter("integer", "For providers that can repeat a result."),
            provider_options=declare_parameter("object", "Passed to the provider."),
            save={"enum": [True], "description": "Images are always saved."},
            debug=declare_any("Include the provider's reply."),
            **_ASSET_PARAMETERS,
        ),
        returns="each file's path, size and hash",
        kind="media",
        get_required_access=_get_image_access,
        find_argument_errors=_validate_image,
    ),
    Tool(
        name="nika:image_fx",
        description="Apply a chain of effects to a PNG.",
        parameters=declare_object(
            "input",
            "out",
            "ops",
            input=declare_parameter("string", "The PNG to read."),
            out=declare_parameter("string", "The file to write."),
            ops=declare_parameter(
                "array",
                "The effects, in order.",
                items=_EFFECTS | {"type": ["object", "string"]},
                minItems=1,
                maxItems=32,
            ),
            seed=declare_parameter("integer", "For the effects that use random numbers.", default=0),
        ),
        returns="the file's path, size and hash",
        kind="media",
        get_required_access=lambda args: [
            build_required_access("read", args.get("input"), "input"),
            build_required_access("write", args.get("out"), "out"),
        ],
        find_argument_errors=_validate_effects,
    ),
    Tool(
        name="nika:image_compose",
        description="Arrange several PNG files in one.",
        parameters=declare_object(
            "inputs",
            "out",
            inputs=declare_parameter("array", "The PNG files, in order.", items=_STRING, minItems=1, maxItems=64),
            out=declare_parameter("string", "The PNG file to write."),
            layout=declare_enum("grid row column", "The arrangement.", default="grid"),
            columns=_declare_integer(1, 64, "The number of columns of a grid."),
            rows=_declare_integer(1, 64, "The number of rows of a grid."),
            scale=declare_enum("none fit fill", "How an image is scaled to its cell.", default="none"),
            cell={
                "description": "The size of a cell, in pixels.",
                **declare_object("width", "height", width=_PIXEL_SIZE, height=_PIXEL_SIZE),
            },
            gap=_declare_integer(0, 1024, "The pixels between cells."),
            padding=_declare_integer(0, 1024, "The pixels around all cells."),
            background={"description": "`#rrggbb` or `[r, g, b]`.", **_COLOR},
        ),
        returns="the file's path, size and hash",
        kind="media",
        get_required_access=_get_composition_access,
        find_argument_errors=_validate_composition,
    ),
    Tool(
        name="nika:tts_generate",
        description="Synthesize speech with a provider.",
        parameters=declare_object(
            "text",
            "output_dir",
            text=declare_parameter("string", "The text to speak.", minLength=1, maxLength=4096),
            provider=declare_enum("local system openai elevenlabs mock", "The speech provider."),
            voice=declare_parameter("string", "The provider's name for the voice."),
            format=declare_enum("mp3 wav auto", "The file type.", default="auto"),
            speed=declare_parameter("number", "The speaking rate; 1 is normal.", minimum=0.25, maximum=4),
            **_ASSET_PARAMETERS,
        ),
        returns="the file's path, length and hash",
        kind="media",
        get_required_access=lambda args: [
            build_required_access("write", args.get("output_dir"), "output_dir", is_recursive=True)
        ],
    ),
)
