"""Downloads a model that is named as on Hugging Face: OWNER/REPOSITORY, or OWNER/REPOSITORY/PATH."""

import contextlib
import mmap
import posixpath
import re
from pathlib import Path

from pumice._command.messages import CommandError, printable, quote, require, tell

NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(/(?P<path>[^\\:]*))?", re.ASCII)
MODEL_SUFFIXES = (".onnx", ".pumice")
# How protobuf writes the entry that names a tensor's external file, up to the length of that name. Searching
# for it needs no ONNX parser, and a chance match only asks for a file that the repository lacks.
LOCATION_ENTRY = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def is_name(word: str) -> bool:
    """A mistyped path is not sent to the network if its first folder exists, or if it is FOLDER/FILE.onnx."""
    match = NAME.fullmatch(word)
    return bool(
        match
        and not Path(match["owner"]).exists()
        and not match["repository"].lower().endswith(MODEL_SUFFIXES)
    )


def external_files(model: Path) -> set[str]:
    """Relative to the model's folder. The engine refuses any outside it, so those are left out."""
    locations = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        for end, digits in [(entry.end(), entry[1]) for entry in LOCATION_ENTRY.finditer(contents)]:
            length = sum((digit & 127) << 7 * i for i, digit in enumerate(digits))
            locations.add(posixpath.normpath(contents[end : end + length].decode(errors="replace")))
    return {each for each in locations if is_plain_path(each)}


def is_plain_path(path: str) -> bool:
    return path.isprintable() and not re.search(r"[\\:]", path) and not {"", ".", ".."} & set(path.split("/"))


def download_model_file(repository: str, path: str) -> tuple[str, Path]:
    """Its name in the repository, and its place in the cache. `path` is a folder there, or the file."""
    from huggingface_hub import hf_hub_download, list_repo_files
    from huggingface_hub.errors import EntryNotFoundError

    if path.lower().endswith(MODEL_SUFFIXES):
        return path, Path(hf_hub_download(repository, path))
    # The usual names need no listing, so the cache has them without a network.
    for name in (posixpath.join(path, "model.onnx"), posixpath.join(path, "onnx/model.onnx")):
        with contextlib.suppress(EntryNotFoundError):
            return name, Path(hf_hub_download(repository, name))
    folder = posixpath.join(path, "")
    names = [name for name in list_repo_files(repository) if name.startswith(folder) and is_plain_path(name)]
    models = sorted(name for name in names if name.lower().endswith(".onnx"))
    if len(models) == 1:
        return models[0], Path(hf_hub_download(repository, models[0]))
    place = quote(f"{repository}/{path}".rstrip("/"))
    if not models:
        raise CommandError(
            f"{place} on Hugging Face has no .onnx file; export it, as with `optimum-cli export onnx`"
        )
    choices = "".join(f"\n  {quote(f'{repository}/{name}')}" for name in models)
    raise CommandError(f"{place} on Hugging Face has several models; give the name of one:{choices}")


def download(word: str) -> Path:
    """The model's file in huggingface_hub's cache, with its external data and genai_config.json beside it."""
    missing = f"{quote(word)} is no file or folder here"
    require(f"{missing}, and fetching it from Hugging Face", huggingface_hub="huggingface_hub")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    owner, project, *folders = word.rstrip("/").split("/")
    repository = f"{owner}/{project}"
    try:
        name, model = download_model_file(repository, "/".join(folders))
        commit = model.parents[name.count("/")].name  # The cache has a folder for each.
        folder = posixpath.dirname(name)
        for location in sorted(external_files(model)):
            try:
                hf_hub_download(repository, posixpath.join(folder, location), revision=commit)
            except LocalEntryNotFoundError:  # The hub could not be reached.
                raise
            except EntryNotFoundError:  # The engine says so if the model needs it.
                continue
        with contextlib.suppress(EntryNotFoundError):
            hf_hub_download(repository, posixpath.join(folder, "genai_config.json"), revision=commit)
    except CommandError:
        raise
    except Exception as error:  # The types differ with the HTTP library that huggingface_hub uses.
        cause = printable(" ".join(str(error).split()))
        raise CommandError(f"{missing}, and Hugging Face did not give it: {cause}") from None
    tell(f"the model is {quote(f'{repository}/{name}')} from Hugging Face")
    return model
