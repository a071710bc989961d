use std::cell::RefCell;
use std::cmp::Ordering;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::budget::{self, json_bytes};
use super::run::Page;
use super::*;
use crate::testing::seeded;
use crate::unavailable::Unavailable;

fn schema() -> Schema {
    let field = |name: &str, kind| Field {
        name: name.into(),
        kind,
        is_list: name == "tags",
        is_lean: matches!(name, "id" | "name"),
        is_costly: name == "note",
    };
    Schema {
        fields: vec![
            field("id", Kind::Integer),
            field("name", Kind::Text),
            field("size_bytes", Kind::Integer),
            field("load", Kind::Number),
            field("up", Kind::Bool),
            field("tags", Kind::Text),
            field("state", Kind::Choice(&["idle", "failed", "busy"])),
            field("at", Kind::Time),
            field("note", Kind::Text),
        ],
        default_order: &[Order::Ranked("state", &["failed"]), Order::Descending("size_bytes")],
        identity: &["id"],
        spans_nodes: false,
    }
}

struct Table {
    schema: Schema,
    rows: Vec<Value>,
    notes: Vec<Unavailable>,
    costly_reads: RefCell<Vec<usize>>,
}

impl Table {
    fn new(rows: Vec<Value>) -> Self {
        Self { schema: schema(), rows, notes: Vec::new(), costly_reads: RefCell::default() }
    }

    fn try_query(&self, query: Value) -> Result<Page, QueryError> {
        let now = "2026-03-10T12:00:00Z".parse().unwrap();
        Ok(Plan::new(&self.schema, &serde_json::from_value(query).unwrap(), now)?.run(self))
    }

    fn query(&self, query: Value) -> Page {
        self.try_query(query).unwrap()
    }

    fn ids(&self, query: Value) -> Vec<i64> {
        self.query(query).rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
    }
}

impl Rows for Table {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        if self.schema.fields[field].is_costly {
            self.costly_reads.borrow_mut().push(row);
        }
        self.rows[row].get(&self.schema.fields[field].name).cloned()
    }

    fn unavailable(&self) -> Vec<Unavailable> {
        self.notes.clone()
    }
}

const SCALARS: [&str; 4] = ["name", "size_bytes", "load", "up"];

fn value_of(field: &'static str) -> BoxedStrategy<Value> {
    match field {
        "size_bytes" => (-2i64..6).prop_map(Value::from).boxed(),
        "load" => (0..8).prop_map(|quarters| json!(f64::from(quarters) / 4.0 + 0.125)).boxed(),
        "up" => any::<bool>().prop_map(Value::from).boxed(),
        _ => "[ab]{1,2}".prop_map(Value::from).boxed(),
    }
}

fn rows() -> impl Strategy<Value = Vec<Value>> {
    let tags = prop::option::of(prop::collection::vec(value_of("tags"), 0..3));
    let row = (SCALARS.map(|field| prop::option::weighted(0.8, value_of(field))), tags);
    prop::collection::vec(row, 0..30).prop_map(|rows| {
        let build = |(id, (scalars, tags)): (usize, (_, Option<Vec<Value>>))| {
            let cells = SCALARS.into_iter().zip(scalars).chain([("tags", tags.map(Value::from))]);
            let known = cells.filter_map(|(name, value)| Some((name.to_owned(), value?)));
            // Ids run against the order of the rows, so that a tie broken by position shows.
            Value::Object([("id".to_owned(), json!(100 - id))].into_iter().chain(known).collect())
        };
        rows.into_iter().enumerate().map(build).collect()
    })
}

type Condition = (&'static str, &'static str, Value);

fn conditions() -> impl Strategy<Value = Vec<Condition>> {
    let condition = prop::sample::select(&["name", "size_bytes", "load", "up", "tags"]).prop_flat_map(|field| {
        let signs = if matches!(field, "name" | "tags") { 8 } else { 6 };
        let sign = prop::sample::select(&["=", "!=", "<", "<=", ">", ">=", "~", "!~"][..signs]);
        prop_oneof![
            5 => (Just(field), sign, value_of(field)),
            1 => (Just(field), prop::sample::select(&["=", "!="]), Just(Value::Null)),
        ]
    });
    prop::collection::vec(condition, 0..3)
}

fn written(conditions: &[Condition]) -> Vec<String> {
    conditions.iter().map(|(field, sign, value)| format!("{field} {sign} {value}")).collect()
}

fn model_compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        _ => a.as_f64().unwrap().total_cmp(&b.as_f64().unwrap()),
    }
}

fn model_filter(rows: &[Value], conditions: &[Condition]) -> Vec<Value> {
    let holds = |row: &Value, (field, sign, operand): &Condition| {
        let cell = &row[*field];
        if operand.is_null() || cell.is_null() {
            return operand.is_null() && cell.is_null() == (*sign == "=");
        }
        let elements = cell.as_array().cloned().unwrap_or(vec![cell.clone()]);
        let has_match = elements.iter().any(|element| match *sign {
            "~" | "!~" => element.as_str().unwrap().contains(operand.as_str().unwrap()),
            _ => sign.contains(["<", "=", ">"][(model_compare(element, operand) as i8 + 1) as usize]),
        });
        has_match != sign.starts_with('!')
    };
    rows.iter().filter(|row| conditions.iter().all(|condition| holds(row, condition))).cloned().collect()
}

fn model_sort(rows: &mut Vec<Value>, field: &str, descending: bool) {
    let (mut known, absent): (Vec<_>, Vec<_>) = rows.drain(..).partition(|row| !row[field].is_null());
    known.sort_by(
        |a, b| if descending { model_compare(&b[field], &a[field]) } else { model_compare(&a[field], &b[field]) },
    );
    rows.extend(known.into_iter().chain(absent));
}

fn sort_text(field: &str, descending: bool) -> String {
    format!("{}{field}", if descending { "-" } else { "" })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_agree_with_a_naive_model(
        rows in rows(), conditions in conditions(), by in prop::sample::select(&SCALARS), descending: bool,
        offset in 0usize..8, limit in 0usize..12,
    ) {
        let mut expected = model_filter(&rows, &conditions);
        model_sort(&mut expected, "id", false);
        model_sort(&mut expected, by, descending);
        let query = json!({
            "where": written(&conditions), "sort": sort_text(by, descending), "fields": ["*"],
            "offset": offset, "limit": limit,
        });
        let page = Table::new(rows.clone()).query(query);
        prop_assert_eq!((page.matched, page.total), (expected.len(), rows.len()));
        prop_assert_eq!(page.next_offset, Some(offset + limit).filter(|end| *end < expected.len()));
        prop_assert_eq!(page.truncated, page.next_offset.is_some());
        prop_assert_eq!(page.rows, expected.into_iter().skip(offset).take(limit).collect::<Vec<_>>());
    }

    #[test]
    fn groups_agree_with_a_naive_model(rows in rows(), conditions in conditions(), by in prop::sample::select(&SCALARS)) {
        let matched = model_filter(&rows, &conditions);
        let fields = ["sum(size_bytes)", "min(load)", "max(load)", "avg(load)"];
        let page = Table::new(rows).query(json!({"where": written(&conditions), "group_by": [by], "fields": fields}));

        let mut expected: Vec<Value> = Vec::new();
        for row in &matched {
            if expected.iter().all(|group| group[by] != row[by]) {
                expected.push(json!({by: row[by], "count": matched.iter().filter(|other| other[by] == row[by]).count()}));
            }
        }
        model_sort(&mut expected, by, false);
        model_sort(&mut expected, "count", true);
        prop_assert_eq!((page.rows.len(), page.groups, page.matched), (expected.len(), Some(expected.len()), matched.len()));
        for (actual, group) in page.rows.iter().zip(&expected) {
            prop_assert_eq!((&actual[by], &actual["count"]), (&group[by], &group["count"]));
            let members = || matched.iter().filter(|row| row[by] == group[by]);
            let values = |field: &'static str| members().filter_map(move |row| row[field].as_f64());
            let sum = |field| values(field).reduce(|a, b| a + b);
            let totals = [
                sum("size_bytes"),
                values("load").reduce(f64::min),
                values("load").reduce(f64::max),
                sum("load").map(|sum| sum / values("load").count() as f64),
            ];
            for (name, total) in fields.into_iter().zip(totals) {
                prop_assert_eq!(actual.get(name).is_some(), total.is_some());
                prop_assert!((actual[name].as_f64().unwrap_or(0.0) - total.unwrap_or(0.0)).abs() < 2e-6);
            }
        }
    }

    #[test]
    fn a_merge_equals_the_same_query_on_the_union_of_the_rows(
        rows in rows(), conditions in conditions(), part_size in 1usize..12, padding in prop_oneof![Just(0usize), 0usize..900],
        by in prop::sample::select(&["", "name", "size_bytes", "load", "up", "node"]), descending: bool, is_grouped: bool,
        offset in 0usize..5, limit in prop::option::of(0usize..8), arrives_backwards: bool,
    ) {
        let sort = if by.is_empty() { String::new() } else { sort_text(by, descending) };
        let mut query = json!({"where": written(&conditions), "sort": sort, "fields": ["id", "note"], "offset": offset, "limit": limit});
        if is_grouped {
            (query["group_by"], query["fields"]) = (json!([by]), json!(["sum(size_bytes)", "min(name)", "max(load)", "avg(load)"]));
        }
        let place = |(index, mut row): (usize, Value)| {
            (row["node"], row["note"]) = (json!(format!("n{}", index / part_size)), json!("x".repeat(padding * (index % 3))));
            row
        };
        let table = |rows: &[Value]| Table { schema: schema().across_nodes(), ..Table::new(rows.to_vec()) };
        let rows: Vec<Value> = rows.into_iter().enumerate().map(place).collect();
        let union = table(&rows);
        let plan = Plan::new(&union.schema, &serde_json::from_value(query).unwrap(), jiff::Timestamp::UNIX_EPOCH).unwrap();

        // The first node has no rows.
        let mut parts: Vec<&[Value]> = [&[][..]].into_iter().chain(rows.chunks(part_size)).collect();
        if arrives_backwards {
            parts.reverse();
        }
        let mut merger = Merger::new(&plan);
        for part in parts {
            let on_the_wire = serde_json::to_string(&plan.part(&table(part))).unwrap();
            prop_assert!(merger.add("a node", serde_json::from_str(&on_the_wire).unwrap()));
        }
        let mut merged = merger.finish(0).unwrap();
        merged.rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|name, _| !matches!(name.as_str(), "nodes" | "node_count")));
        prop_assert_eq!(merged, plan.run(&union));
    }

    #[test]
    fn pages_keep_to_the_budget_and_together_hold_every_row_once(
        lengths in prop::collection::vec(prop_oneof![9 => 0usize..200, 1 => 0usize..20_000], 0..40),
        letter in prop::sample::select(&["x", "é", "\u{1}", "\""]), notes in 0usize..40,
    ) {
        let row = |(id, length): (usize, &usize)| {
            json!({"id": id, "name": letter.repeat(*length), "note": letter.repeat(*length), "tags": vec![letter; length / 10]})
        };
        let mut table = Table::new(lengths.iter().enumerate().map(row).collect());
        table.notes = vec![Unavailable::new(letter.repeat(90), "why", "fix"); notes];
        let (mut seen, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let page = table.query(json!({"fields": ["*"], "offset": offset}));
            prop_assert!(json_bytes(&page) <= budget::BYTES_WITHOUT_LIMIT);
            prop_assert!(!page.rows.is_empty() || lengths.is_empty());
            let whole = page.rows.iter().all(|row| table.rows.contains(row));
            prop_assert_eq!(whole, !page.unavailable.iter().any(|note| note.what.starts_with("the ends of")));
            seen.extend(page.rows.iter().map(|row| row["id"].as_u64().unwrap() as usize));
            next = page.next_offset;
        }
        prop_assert_eq!(seen, (0..lengths.len()).collect::<Vec<_>>());
    }

    #[test]
    fn no_text_makes_the_planner_panic(field in "(id|at|name|size_bytes|sum\\()?", rest in "[ =<>!~]{0,3}\\PC{0,12}") {
        let text = field + &rest;
        for query in [json!({"where": [text]}), json!({"sort": text}), json!({"fields": [text]})] {
            if let Err(error) = Table::new(vec![json!({"id": 1, "name": "a"})]).try_query(query) {
                prop_assert!(!error.0.is_empty());
            }
        }
    }
}

#[test]
fn the_default_order_puts_ranked_values_first_and_returns_the_lean_fields() {
    let table = Table::new(vec![
        json!({"id": 1, "name": "a", "state": "busy", "size_bytes": 5}),
        json!({"id": 2, "name": "b", "state": "idle", "size_bytes": 9}),
        json!({"id": 3, "name": "c", "state": "failed", "size_bytes": 1}),
    ]);
    assert_eq!(table.ids(json!({})), [3, 2, 1]);
    assert_eq!(table.ids(json!({"sort": "state"})), [1, 3, 2]);
    assert_eq!(table.ids(json!({"where": ["State = FAILED"]})), [3]);
    assert_eq!(table.query(json!({"limit": 1})).rows, [json!({"id": 3, "name": "c"})]);
}

#[test]
fn a_merge_with_too_many_groups_fails_and_does_not_guess() {
    let schema = schema().across_nodes();
    let plan =
        Plan::new(&schema, &Query { group_by: vec!["id".into()], ..Query::default() }, jiff::Timestamp::UNIX_EPOCH)
            .unwrap();
    let mut merger = Merger::new(&plan);
    for ids in [0..6000, 6000..12_000] {
        let table = Table { schema: schema.clone(), ..Table::new(ids.map(|id| json!({"id": id})).collect()) };
        assert!(merger.add("a node", plan.part(&table)));
    }
    assert!(merger.finish(0).unwrap_err().0.contains("over 10000 groups"));
}

#[test]
fn times_compare_as_times() {
    let table = Table::new(vec![
        json!({"id": 1, "at": "2026-03-10T11:30:01.5Z"}),
        json!({"id": 2, "at": "2026-03-10T11:30:01Z"}),
        json!({"id": 3, "at": "2026-03-10T09:00:00Z"}),
    ]);
    assert_eq!(table.ids(json!({"where": ["at > 1 hour ago"], "sort": "at"})), [2, 1]);
    let latest = json!({"count": 3, "max(at)": "2026-03-10T11:30:01.5Z"});
    assert_eq!(table.query(json!({"fields": ["max(at)"]})).rows, [latest]);
}

#[test]
fn a_costly_field_is_read_only_where_it_is_needed() {
    let table = Table::new((0..100).map(|id| json!({"id": id, "note": "x"})).collect());
    table.query(json!({}));
    assert_eq!(table.costly_reads.take(), [0usize; 0]);
    table.query(json!({"fields": ["note"], "sort": "-id", "limit": 2}));
    assert_eq!(table.costly_reads.take(), [99, 98]);
    table.query(json!({"where": ["note = x", "id < 3"]}));
    assert_eq!(table.costly_reads.take(), [0, 1, 2]);
}

#[test]
fn a_limit_raises_the_budget_but_does_not_remove_it() {
    let table = Table::new((0..400).map(|id| json!({"id": id, "name": "x".repeat(2000)})).collect());
    let page = table.query(json!({"limit": usize::MAX}));
    assert!((budget::BYTES_WITH_LIMIT - 3000..=budget::BYTES_WITH_LIMIT).contains(&json_bytes(&page)));
    assert_eq!((page.truncated, page.next_offset), (true, Some(page.rows.len())));
    assert_eq!(page.rows[0], table.rows[0]);
}

#[test]
fn a_large_record_is_shortened_and_says_so() {
    let record = json!({"pid": 1, "command": "x".repeat(50_000), "children": vec![123_456; 9000]});
    let fitted = budget::fit_record(record.as_object().unwrap().clone(), Vec::new(), false);
    assert!(json_bytes(&fitted) <= budget::BYTES_WITHOUT_LIMIT);
    assert_eq!(fitted["unavailable"][0]["what"], "the ends of long values in children, command");
}

#[test]
fn mistakes_are_answered_with_the_correction() {
    for (query, advice) in [
        (json!({"where": ["size > 1"]}), "did you mean `size_bytes`? Valid: id, name,"),
        (json!({"where": ["size_bytes > big"]}), "500MB"),
        (json!({"where": ["state > busy"]}), "have no order"),
        (json!({"where": ["state = faild"]}), "did you mean `failed`?"),
        (json!({"where": ["name = a and id > 1"]}), "its own list item"),
        (json!({"where": ["name like a"]}), "FIELD OPERATOR VALUE"),
        (json!({"where": ["name <> a"]}), "FIELD OPERATOR VALUE"),
        (json!({"where": ["name ~ ("]}), "unclosed group"),
        (json!({"where": ["name ~ a[ab]{9000}c"]}), "written out"),
        (json!({"where": vec!["name ~ a"; 9]}), "at most 8 regular"),
        (json!({"where": ["name = a or b"]}), "either-or"),
        (json!({"where": ["name != a, b"]}), "either-or"),
        (json!({"where": vec!["id > 0"; 33]}), "at most 32"),
        (json!({"group_by": ["name"], "sort": "-size_bytes"}), "sum(size_bytes)"),
        (json!({"fields": ["sum(name)"]}), "not a number"),
        (json!({"fields": ["mean(load)"]}), "Valid: sum, min, max, avg"),
    ] {
        let error = Table::new(Vec::new()).try_query(query).unwrap_err().0;
        assert!(error.contains(advice), "{error}");
    }
}
