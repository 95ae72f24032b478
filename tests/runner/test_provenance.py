"""The report's header has the release that was checked."""

from types import ModuleType

from rlspec_properties.runner.checking.provenance import versions


def package_in(folder):
    package = ModuleType("mylib")
    package.__file__, package.__path__ = str(folder / "mylib/__init__.py"), [str(folder / "mylib")]
    return {"mylib": package}


def test_a_package_without_a_version_has_that_of_the_distribution_that_installed_it(tmp_path):
    (info := tmp_path / "libs/my_lib-1.2.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: my-lib\nVersion: 1.2\n")
    (info / "RECORD").write_text("mylib/__init__.py,,\n")
    assert versions(package_in(tmp_path / "libs"))["mylib"] == "1.2"
    assert "mylib" not in versions(package_in(tmp_path / "checkout"))
