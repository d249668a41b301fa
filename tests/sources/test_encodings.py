"""A code page is read rightly, or the file halts and asks."""

import pytest

from tests.support.deliveries import declare, published, put, take


def shops(names, day=1):
    return "time,shop,temp,cnt\n" + "".join(f"2024-01-{day:02},{name},10,5\n" for name in names)


@pytest.mark.parametrize(
    "names",
    [
        ["Café"],
        ["Genève", "Liège", "Zürich"],
        ["Málaga", "Peña", "São Paulo"],
        ["Malmö", "Växjö"],
        ["Næstved", "Ærø"],
        ["à la carte", "°C", "µg/m³", "£5", "€5"],
    ],
)
def test_a_western_file_is_read_unasked(project, names):
    put(project, "rides.csv", shops(names).encode("cp1252"))
    declare(project, series="shop")
    assert take(project).halts == []
    assert set(published(project)["shop"]) == set(names)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Казань"]),
        ("cp1251", ["Київ", "Львів", "Ніжин"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1250", ["Plzeň", "České Budějovice"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
    ],
)
def test_another_code_page_halts_until_it_is_named_and_makes_no_phantom_series(project, encoding, names):
    put(project, "1.csv", shops(names, 1))
    put(project, "2.csv", shops(names, 2).encode(encoding))
    declare(project, "data/", series="shop")
    [halt] = take(project).halts
    assert all(part in halt for part in ("data/2.csv", encoding, "`source.encoding`"))
    assert sorted(published(project)["shop"]) == sorted(names)
    declare(project, "data/", series="shop", encoding=encoding)
    put(project, "3.csv", shops(names, 3))
    assert take(project).halts == []
    assert sorted(published(project)["shop"]) == sorted(names * 3)
