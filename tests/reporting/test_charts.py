from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from foldstack.report.charts import Series, bar_chart, heatmap, plot, short_labels, ticks
from foldstack.report.markup import html_table

ELEMENTS = {"svg", "text", "title", "rect", "path", "line", "div", "table", "thead", "tbody", "tr", "th", "td"}
texts = st.text() | st.sampled_from(["<script>alert(1)</script>", '"><img src=x>', "&amp;", "\x00", "값" * 99])


@given(texts)
def test_any_name_stays_text(name):
    drawn = [
        bar_chart({name: 1.0}),
        plot([Series([0, 1], [0, 1], name)], name, name),
        heatmap([name], [[1.0]], [[name]]),
        html_table([name], [[name]]),
    ]
    for markup in drawn:
        assert {element.tag.rpartition("}")[2] for element in ElementTree.fromstring(markup).iter()} <= ELEMENTS


@given(st.lists(st.tuples(st.floats(), st.floats())), st.booleans())
def test_any_numbers_give_finite_coordinates(points, dots):
    chart = plot([Series([x for x, _ in points], [y for _, y in points], is_scatter=dots)], "x", "y", guide_slope=1)
    values = " ".join(value for element in ElementTree.fromstring(chart).iter() for value in element.attrib.values())
    assert "nan" not in values and "inf" not in values


@given(st.floats(-1e12, 1e12), st.floats(-1e12, 1e12))
def test_ticks_are_few_and_distinct(first, second):
    labels = [label for _, label in ticks([first, second])]
    assert 1 <= len(labels) == len(set(labels)) <= 7


def test_whole_numbers_get_whole_ticks():
    assert [label for _, label in ticks([0.0, 1.0, 2.0])] == ["0", "1", "2"]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "customer_lifetime_", "x" * 30])).map("".join), unique=True))
def test_labels_of_different_names_differ(names):
    labels = short_labels(names)
    assert len(set(labels)) == len(names) and all(len(label) <= 33 for label in labels)


def test_a_long_label_shows_where_it_differs():
    names = [f"customer_lifetime_value_over_{days}_days_in_the_main_currency" for days in (30, 90)]
    first, second = short_labels(names)
    assert first.startswith("customer") and "_30_days" in first and "_90_days" in second
