//! A file as an editor or Windows saves it gives what the clean one gives, or a message with the cause.

use std::fs;

use crate::scene::{Ran, Scene, run};
use crate::stock::flags;

const FOLDER: &str = "Mes dépôts (2)";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// With a byte order mark and CRLF, as Notepad used to.
    Notepad,
    /// UTF-16 and CRLF, as `>` in Windows `PowerShell`.
    PowerShell,
    BigEndian,
    Utf16WithoutMark,
    Latin1,
    Tabs,
    NoBreakSpaces,
    /// `"x"# note`
    CloseComments,
}

use Form::{
    BigEndian, CloseComments, Latin1, NoBreakSpaces, Notepad, PowerShell, Tabs, Utf16WithoutMark,
};

const FORMS: [Form; 8] = [
    Notepad,
    PowerShell,
    BigEndian,
    Utf16WithoutMark,
    Latin1,
    Tabs,
    NoBreakSpaces,
    CloseComments,
];

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  k: \"café\"\n";

/// Each file's name and text, and whether its reader knows UTF-16.
type Files = [(&'static str, &'static str, bool)];

const PROJECT: &Files = &[
    (
        "regatta.yaml",
        "name: \"acme\"\nsecrets:\n  s: {file: clé.txt}\napps:\n  web:\n    path: mon app\n    \
         expressions: true\n    valuesFiles: [v.yaml]\n",
        true,
    ),
    ("v.yaml", "x:\n  z: \"é\"\n", true),
    ("clé.txt", "sésame\n", true),
    (
        "mon app/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: \"a\"\ndata:\n  k: |\n    \
         é ${{ values.x.z }}\n    ${{ secrets.s }}\n",
        true,
    ),
];
const BUNDLE: &Files = &[
    ("fleet.yaml", "namespace: shop\nlabels:\n  a: \"é\"\n", true),
    ("map.yaml", MAP, true),
];
const KUSTOMIZATION: &Files = &[
    (
        "kustomization.yaml",
        "commonAnnotations:\n  a: \"é\"\nresources: [map.yaml]\n",
        true,
    ),
    ("map.yaml", MAP, true),
];
const CHART: &Files = &[
    (
        "Chart.yaml",
        "apiVersion: v2\nname: c\nversion: 1.0.0\nannotations:\n  a: \"é\"\n",
        true,
    ),
    ("values.yaml", "x:\n  z: \"é\"\n", false),
    (
        "templates/map.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {é: {{ (.Values.x).z }} }}\n",
        false,
    ),
];
const COMPOSE: &Files = &[
    (
        "compose.yaml",
        "services:\n  web:\n    image: web\n    user: \"é${A}\"\n    env_file: web.env\n",
        true,
    ),
    (".env", "A=sésame\n", false),
    ("web.env", "B=sésame\n", false),
];

impl Form {
    fn save(self, text: &str) -> Vec<u8> {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        match self {
            Notepad => marked.into(),
            PowerShell => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            BigEndian => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Utf16WithoutMark => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Latin1 => text.chars().map(|it| it.try_into().unwrap()).collect(),
            Tabs => text.replace("  ", "\t").into(),
            NoBreakSpaces => text.replace("  ", "\u{a0}\u{a0}").into(),
            CloseComments => text.replace("\"\n", "\"# note\n").into(),
        }
    }

    /// What has to be said if the result is not the same. Without a cause, it has to be.
    fn cause(self, knows_utf_16: bool) -> Option<&'static str> {
        match self {
            Notepad | CloseComments => None,
            PowerShell | BigEndian if knows_utf_16 => None,
            PowerShell | BigEndian | Utf16WithoutMark | Latin1 => Some("as UTF-8"),
            Tabs => Some("tabs"),
            NoBreakSpaces => Some("no-break spaces"),
        }
    }
}

/// With one of the files under another name, or with other bytes.
fn render(files: &Files, flags: &str, (old, new, bytes): (&str, &str, &[u8])) -> Ran {
    let scene = Scene::without_namespace("c2");
    for &(name, text, _) in files {
        let (name, bytes) = if name == old {
            (new, bytes)
        } else {
            (name, text.as_bytes())
        };
        let file = scene.folder().join(FOLDER).join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
    let mut command = scene.bare(&format!("render --offline --show-secrets {flags}"));
    run(command.arg(FOLDER), "")
}

/// `renamings` give a file another name, and say what has to be printed if the result differs.
fn holds_for(files: &Files, flags: &str, renamings: &[(&str, &str, Option<&str>)]) {
    let clean = render(files, flags, ("", "", b"")).succeeds().says("é");
    let mut faults = Vec::new();
    for &(name, text, knows_utf_16) in files {
        for form in FORMS
            .into_iter()
            .filter(|it| it.save(text) != text.as_bytes())
        {
            let ran = render(files, flags, (name, name, &form.save(text)));
            let says = |text: &str| ran.stderr.contains(text);
            // Helm takes them for part of a key, and a note is all that someone else's chart gets.
            let may_go_on = form == NoBreakSpaces && files == CHART;
            let is_explained = form.cause(knows_utf_16).is_some_and(says)
                && says(name)
                && !says("\\x00")
                && (ran.code == Some(1) || may_go_on);
            let is_right = is_explained || (ran.code == Some(0) && ran.stdout == clean.stdout);
            faults.extend((!is_right).then(|| format!("{name} as {form:?}: {}", ran.all())));
        }
        for &(_, new, remark) in renamings.iter().filter(|(old, ..)| *old == name) {
            let ran = render(files, flags, (name, new, text.as_bytes()));
            let is_right = remark.map_or(ran.stdout == clean.stdout, |it| ran.stderr.contains(it));
            faults.extend((!is_right).then(|| format!("{name} as {new}: {}", ran.all())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn manifests() {
    let names = ["MAP.YML", "chart.yaml", "Kustomization.yaml", "a b/é.Json"];
    holds_for(
        &[("map.yaml", MAP, true)],
        "--app a",
        &names.map(|it| ("map.yaml", it, None)),
    );
}

#[test]
fn a_project_with_its_values_and_secrets() {
    holds_for(PROJECT, "", &[("regatta.yaml", "Regatta.YML", None)]);
}

#[test]
fn a_fleet_bundle() {
    let renamings = [
        ("fleet.yaml", "FLEET.YML", None),
        ("map.yaml", "Map.YML", None),
    ];
    holds_for(BUNDLE, "", &renamings);
}

#[test]
fn a_kustomization() {
    let rename = Some("rename it to kustomization.yaml");
    let renamings = [
        ("kustomization.yaml", "kustomization.yml", None),
        ("kustomization.yaml", "Kustomization.yaml", rename),
        ("kustomization.yaml", "kustomization.YML", rename),
    ];
    holds_for(KUSTOMIZATION, "--app a", &renamings);
}

#[test]
fn a_chart() {
    let renamings = [
        ("Chart.yaml", "chart.yaml", Some("rename it to Chart.yaml")),
        ("Chart.yaml", "Chart.yml", Some("rename it to Chart.yaml")),
        ("values.yaml", "Values.YML", Some("only from values.yaml")),
    ];
    holds_for(CHART, "--app a", &renamings);
}

#[test]
fn a_compose_project() {
    holds_for(
        COMPOSE,
        "--app a",
        &[("compose.yaml", "Docker-Compose.YML", None)],
    );
}

#[test]
fn a_saved_plan() {
    let scene = Scene::on("c2");
    let file = scene.folder().join("app/Plan.JSON");
    for form in [Notepad, PowerShell, BigEndian, Tabs] {
        let level = format!("é {form:?}");
        scene.source(&flags(&level));
        scene.regatta("plan app --out plan.json").succeeds();
        let plan = fs::read_to_string(scene.folder().join("plan.json")).unwrap();
        fs::write(&file, form.save(&plan)).unwrap();
        scene.regatta("apply app/Plan.JSON --yes").succeeds();
        assert_eq!(scene.level(), level);
    }
    scene.has_nothing_to_do("");
}
