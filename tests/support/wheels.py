import zipfile


def build_wheel(folder, name, files, version="1.0"):
    """A wheel of one package, `name`, with these files in it."""
    info = f"{name}-{version}.dist-info"
    contents = {f"{name}/{path}": data for path, data in {"__init__.py": "", **files}.items()}
    contents[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(wheel := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, data in contents.items():
            archive.writestr(path, data)
    return wheel
