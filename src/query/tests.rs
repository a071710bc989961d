use std::cell::RefCell;
use std::cmp::Ordering;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::answer::budget::{self, json_bytes};
use crate::answer::{Gap, Outcome, Table as Page, ToolError};
use crate::testing::seeded;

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
            field("release", Kind::Version(Scheme::Plain)),
            field("address", Kind::SocketAddress),
            field("value", Kind::Setting),
        ],
        default_order: &[Order::Ranked("state", &["failed"]), Order::Descending("size_bytes")],
        identity: &["id"],
        spans_nodes: false,
    }
}

struct Table {
    schema: Schema,
    rows: Vec<Value>,
    notes: Vec<Gap>,
    costly_reads: RefCell<Vec<usize>>,
}

impl Table {
    fn new(rows: Vec<Value>) -> Self {
        Self { schema: schema(), rows, notes: Vec::new(), costly_reads: RefCell::default() }
    }

    fn try_query(&self, query: Value) -> Result<Page, ToolError> {
        let now = "2026-03-10T12:00:00Z".parse().unwrap();
        Plan::new(&self.schema, &serde_json::from_value(query).unwrap(), now)?
            .run_reserving(self, 0)
            .map(|(page, _)| page)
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

    fn gaps(&self) -> Vec<Gap> {
        self.notes.clone()
    }
}

const SCALARS: [&str; 4] = ["name", "size_bytes", "load", "up"];

/// Values for a field of each kind, as JSON.
const SAMPLES: [(&str, &str); 9] = [
    ("name", r#"["a", "ab", "a*", "B"]"#),
    ("size_bytes", "[0, 1, 10]"),
    ("up", "[true, false]"),
    ("tags", r#"["a", [], ["a", "b"], ["b"]]"#),
    ("state", r#"["idle", "busy"]"#),
    ("at", r#"["2026-03-10T09:00:00Z", "2026-03-10T09:00:00.5Z"]"#),
    ("release", r#"["5.4.0-9", "5.15.0-91-generic", "5.15.0", "5.15.00", "é"]"#),
    ("address", r#"["10.9.0.1", "10.10.0.1/24", "10.0.0.0/8", "::1", "0.0.0.0%lo", "/run/a.sock"]"#),
    ("value", r#"["9", "60", "-1", "007", "cubic", "4096 87380", "18446744073709551615"]"#),
];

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
            return (operand.is_null() && cell.is_null()) != sign.starts_with('!');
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
        prop_assert_eq!((page.matched, page.total), (Some(expected.len()), Some(rows.len())));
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
        prop_assert_eq!((page.rows.len(), page.groups, page.matched), (expected.len(), Some(expected.len()), Some(matched.len())));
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
        let table = |rows: &[Value]| Table { schema: schema().across_nodes(&Query::default()), ..Table::new(rows.to_vec()) };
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
            let on_the_wire = serde_json::to_string(&plan.part(&table(part)).unwrap()).unwrap();
            prop_assert!(merger.add("a node", serde_json::from_str(&on_the_wire).unwrap()));
        }
        let mut merged = merger.finish(0).unwrap().0;
        merged.rows.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|name, _| !matches!(name.as_str(), "nodes" | "node_count")));
        prop_assert_eq!(merged, plan.run_reserving(&union, 0).unwrap().0);
    }

    #[test]
    fn a_negated_condition_keeps_exactly_the_rows_that_its_opposite_drops(
        (field, values) in prop::sample::select(&SAMPLES), picks in prop::collection::vec(any::<prop::sample::Index>(), 1..12),
        (sign, negated) in prop::sample::select(&[("=", "!="), ("~", "!~")]), is_null in prop::bool::weighted(0.1),
    ) {
        let values: Vec<Value> = serde_json::from_str(values).unwrap();
        let operand = if is_null { &Value::Null } else { picks[0].get(&values) };
        let operand = operand.as_str().map_or(operand.to_string(), str::to_owned);
        let rows = picks.iter().enumerate().map(|(id, pick)| json!({"id": id, field: pick.get(&values)}));
        let table = Table::new(rows.chain([json!({"id": picks.len()})]).collect());
        let ids = |sign| table.try_query(json!({"where": [format!("{field} {sign} {operand}")]})).map(|page| page.rows);
        match (ids(sign), ids(negated)) {
            (Ok(kept), Ok(dropped)) => {
                let mut both: Vec<_> = kept.iter().chain(&dropped).map(|row| row["id"].as_u64().unwrap()).collect();
                both.sort_unstable();
                prop_assert_eq!(both, Vec::from_iter(0..=picks.len() as u64));
            }
            (kept, dropped) => prop_assert!(kept.is_err() && dropped.is_err()),
        }
    }

    #[test]
    fn a_wildcard_fits_what_its_regular_expression_does(pattern in "[aB*]{0,3}\\*[aB*]{0,3}", name in "[abB]{0,6}") {
        let table = Table::new(vec![json!({"id": 1, "name": name})]);
        let ids = |condition: String| table.ids(json!({"where": [condition]}));
        prop_assert_eq!(ids(format!("name = {pattern}")), ids(format!("name ~ ^{}$", pattern.replace('*', ".*"))));
    }

    #[test]
    fn typed_values_and_near_misses_merge_as_they_are_on_one_node(
        (field, values) in prop::sample::select(&SAMPLES), picks in prop::collection::vec(any::<prop::sample::Index>(), 1..12),
        part_size in 1usize..5, shape in 0usize..4,
    ) {
        let values: Vec<Value> = serde_json::from_str(values).unwrap();
        let row = |(id, pick): (usize, &prop::sample::Index)| json!({"node": format!("n{:02}", id / part_size), "id": id, field: pick.get(&values)});
        let rows: Vec<Value> = picks.iter().enumerate().map(row).collect();
        let query = json!([
            {"sort": format!("-{field}"), "fields": ["*"], "limit": 3},
            {"group_by": ["node", field], "sort": field},
            {"group_by": ["node"], "sort": "node", "where": ["id > 2", "value = 61"]},
            {"where": ["id > 2", "node = n9"]},
        ]);
        let table = |rows: &[Value]| Table { schema: schema().across_nodes(&Query::default()), ..Table::new(rows.to_vec()) };
        let union = table(&rows);
        let plan = Plan::new(&union.schema, &serde_json::from_value(query[shape].clone()).unwrap(), jiff::Timestamp::UNIX_EPOCH).unwrap();
        let mut merger = Merger::new(&plan);
        for part in rows.chunks(part_size).rev() {
            let on_the_wire = serde_json::to_string(&plan.part(&table(part)).unwrap()).unwrap();
            prop_assert!(merger.add("a node", serde_json::from_str(&on_the_wire).unwrap()));
        }
        prop_assert_eq!(merger.finish(0).unwrap(), plan.run_reserving(&union, 0).unwrap());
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
        table.notes = vec![Gap::failed(letter.repeat(90), "why", "fix"); notes];
        let (mut seen, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let query = Query { fields: vec!["*".into()], offset, ..Query::default() };
            let (page, gaps) = Plan::new(&table.schema, &query, Default::default()).unwrap().run_reserving(&table, 0).unwrap();
            let outcome = Outcome { table: Some(page), gaps, ..Outcome::default() };
            prop_assert!(json_bytes(&outcome) <= budget::BYTES_WITHOUT_LIMIT);
            let page = outcome.table.unwrap();
            prop_assert!(!page.rows.is_empty() || lengths.is_empty());
            let whole = page.rows.iter().all(|row| table.rows.contains(row));
            prop_assert_eq!(whole, !outcome.gaps.iter().any(|gap| gap.what.starts_with("the ends of")));
            seen.extend(page.rows.iter().map(|row| row["id"].as_u64().unwrap() as usize));
            next = page.next_offset;
        }
        prop_assert_eq!(seen, (0..lengths.len()).collect::<Vec<_>>());
    }

    #[test]
    fn no_text_makes_the_planner_panic(field in "(id|at|name|size_bytes|release|address|value|sum\\()?", rest in "[ =<>!~]{0,3}\\PC{0,12}") {
        let text = field + &rest;
        for query in [json!({"where": [text]}), json!({"sort": text}), json!({"fields": [text]})] {
            if let Err(error) = Table::new(vec![json!({"id": 1, "name": "a", "release": "1é", "address": "::1", "value": "1"})]).try_query(query) {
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
    let schema = schema().across_nodes(&Query::default());
    let plan =
        Plan::new(&schema, &Query { group_by: vec!["id".into()], ..Query::default() }, jiff::Timestamp::UNIX_EPOCH)
            .unwrap();
    let mut merger = Merger::new(&plan);
    for ids in [0..6000, 6000..36_001] {
        let table = Table { schema: schema.clone(), ..Table::new(ids.map(|id| json!({"id": id})).collect()) };
        assert!(merger.add("a node", plan.part(&table).unwrap()));
    }
    assert!(merger.finish(0).unwrap_err().0.contains("over 30000 groups"));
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
fn settings_compare_as_numbers_and_words_are_neither_more_nor_less() {
    let values = ["60", "9", "cubic", "-1", "4096 87380", "16384 65536"];
    let table = Table::new(values.iter().enumerate().map(|(id, value)| json!({"id": id, "value": value})).collect());
    let ids = |condition: &str| table.ids(json!({"where": [condition], "sort": "value"}));
    assert_eq!((ids("value > 9"), ids("value < 9.5"), ids("value > 8KiB")), (vec![0, 4, 5], vec![3, 1], vec![5]));
    assert_eq!((ids("value = cubic"), ids("value = 4096 87380"), ids("value = 4096")), (vec![2], vec![4], vec![]));
    let ends = table.query(json!({"where": ["value != cubic"], "fields": ["min(value)", "max(value)"]}));
    assert_eq!(ends.rows, [json!({"count": 5, "min(value)": "-1", "max(value)": "16384 65536"})]);
}

#[test]
fn an_address_is_found_by_any_spelling_and_by_its_network() {
    let values = ["10.0.0.5/24", "10.0.0.6/24", "10.0.1.1", "fe80::1%eth0", "0.0.0.0", "0.0.0.0%lo", "private/smtp"];
    let table = Table::new(values.iter().enumerate().map(|(id, value)| json!({"id": id, "address": value})).collect());
    for (condition, ids) in [
        ("= 10.0.0.0/24", &[0, 1][..]),
        ("= 10.0.0.5/24", &[0]),
        ("= 10.0.0.5", &[0]),
        ("= ::ffff:10.0.1.1", &[2]),
        ("= [FE80:0::1]", &[3]),
        ("= fe80::/10", &[3]),
        ("= fe80::1%eth1", &[]),
        ("= 0.0.0.0", &[4]),
        ("= 0.0.0.0%lo", &[5]),
        ("= private/smtp", &[6]),
        ("> 9.0.0.0", &[0, 1, 2]),
    ] {
        assert_eq!(table.ids(json!({"where": [format!("address {condition}")]})), ids, "{condition}");
    }
}

#[test]
fn what_no_address_could_equal_is_refused() {
    let ask = |kind: Kind, operand: &str| {
        let mut table = Table::new(Vec::new());
        table.schema.fields.iter_mut().filter(|field| field.name == "address").for_each(|field| field.kind = kind);
        table.try_query(json!({"where": [format!("address != {operand}")]}))
    };
    for (operands, advice) in [
        (&["localhost", "\"localhost\"", "localhost*", "localhost/8", "localhost:80"][..], "127.0.0.0/8 and ::1"),
        (&["127.0.0.1,::1", "127.0.0.0/8,10.0.0.0/8", "::1 127.0.0.1", "127.*,10.*", "::1%lo,::2"], "one in each"),
        (&["/run/a,/run/b", "/run/a,::1", "[\"::1\",\"::2\"]", "'::1','::2'"], "one in each"),
        (&["db.example.org", "any", "10", "\"\"", "10.0.0.0/33", "127.0.0.53%lo:53", "::1%"], "with no port"),
        (&["*:80", "127.*:80", "FE80*", "web-*", "\"127.*\""], "with no port"),
    ] {
        for (kind, operand) in operands.iter().flat_map(|each| [(Kind::Address, each), (Kind::SocketAddress, each)]) {
            let error = ask(kind, operand).expect_err(operand).0;
            assert!(error.contains("is not an address") && error.contains(advice), "{error}");
        }
    }
    for operand in ["127.*", "fe80:*", "*::1", "*%lo", "0.0.0.0%br-*", "\"::1\"", "null"] {
        assert!(ask(Kind::Address, operand).is_ok() && ask(Kind::SocketAddress, operand).is_ok(), "{operand}");
    }
    for path in ["/run/a b.sock", "@name:1", "private/smtp", "./sock", "/run/*", "*docker*"] {
        assert!(ask(Kind::Address, path).is_err() && ask(Kind::SocketAddress, path).is_ok(), "{path}");
    }
    assert!(ask(Kind::Address, "10.*/24").is_ok() && ask(Kind::SocketAddress, "10.*/24").is_err());
}

#[test]
fn a_value_that_is_in_no_row_gets_the_nearest_among_the_rows_that_reached_it() {
    let table = Table::new(vec![
        json!({"id": 1, "name": "nginx", "release": "1.2"}),
        json!({"id": 2, "name": "my app", "release": "1.4", "tags": ["shop"]}),
    ]);
    let no_match = |conditions: Value| json!(table.query(json!({"where": conditions})).no_match);
    assert_eq!(no_match(json!(["name = Nginx"])), json!({"where": "name = Nginx", "nearest": ["name = nginx"]}));
    assert_eq!(no_match(json!(["name = nginx", "release = 1.3"]))["nearest"], json!(["release = 1.2"]));
    assert_eq!(no_match(json!(["name = shop"]))["nearest"], json!(["tags = shop"]));
    assert_eq!(no_match(json!(["name = \"my*app\""]))["nearest"], json!(["name = \"my app\""]));
    assert_eq!(
        [no_match(json!(["name = nginx"])), no_match(json!(["id > 2", "name = x"]))],
        [Value::Null, Value::Null]
    );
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
    assert!((budget::BYTES_WITH_LIMIT - 3000..=budget::BYTES_WITH_LIMIT).contains(&json_bytes(&page.rows)));
    assert_eq!((page.truncated, page.next_offset), (true, Some(page.rows.len())));
    assert_eq!(page.rows[0], table.rows[0]);
}

#[test]
fn a_large_record_is_shortened_and_says_so() {
    let record = json!({"pid": 1, "command": "x".repeat(50_000), "children": vec![123_456; 9000]});
    let fitted = budget::fit_record(record.as_object().unwrap().clone(), Vec::new(), false);
    assert!(json_bytes(&fitted) <= budget::BYTES_WITHOUT_LIMIT);
    assert_eq!(fitted.gaps[0].what, "the ends of long values in children, command");
}

#[test]
fn mistakes_are_answered_with_the_correction() {
    for (query, advice) in [
        (json!({"where": ["size > 1"]}), "did you mean `size_bytes`? Valid: id, name,"),
        (json!({"where": ["size_bytes > big"]}), "500MB"),
        (json!({"where": ["state > busy"]}), "have no order"),
        (json!({"where": ["release < latest"]}), "not a version"),
        (json!({"where": ["address = 10.0.0.0/33"]}), "not an address"),
        (json!({"where": ["address = 127.0.0.1:80"]}), "with no port"),
        (json!({"where": ["address > 10.0.0.0/8"]}), "has no order"),
        (json!({"where": ["value > high"]}), "not a number"),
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
