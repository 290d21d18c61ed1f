//! Engines unlike the lab's. A relay before a real one answers as their source says they do.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::pins::write_dockerfile;
use super::site::Site;
use super::web::{CHECKED, web};
use crate::relay::{Request, listen};
use crate::scene::{Ran, lab, run};

/// The Docker context of its commands, without TLS, and with the shared host behind it.
struct Engine {
    site: Site,
    url: String,
    seen: Arc<Mutex<Vec<String>>>,
    /// The status with which a registry answers about any image.
    registry: Arc<AtomicU16>,
}

impl Engine {
    /// `edit` gets the path and the JSON of each answer about the engine or an image.
    fn new(edit: impl Fn(&str, &mut Value) + Send + Sync + 'static) -> Self {
        let (seen, registry) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicU16>::default());
        let (noted, status) = (Arc::clone(&seen), Arc::clone(&registry));
        let address = listen(move |mut client| {
            let request = Request::read(&client)?;
            let (line, path) = (request.line(), &request.target);
            noted.lock().unwrap().push(line.clone());
            if path.contains("/distribution/") {
                let status = status.load(Ordering::Relaxed);
                return client.write_all(format!("HTTP/1.0 {status} Set\r\n\r\n{{}}").as_bytes());
            }
            let mut engine = UnixStream::connect(lab().join("h1/docker.sock"))?;
            let length = request.body.len();
            let head = format!("content-type: application/json\r\ncontent-length: {length}");
            write!(engine, "{line} HTTP/1.0\r\n{head}\r\n\r\n{}", request.body)?;
            let mut answer = Vec::new();
            engine.read_to_end(&mut answer)?;
            if (path.ends_with("/info") || path.contains("/images/"))
                && let Some(body) = answer.strip_prefix(b"HTTP/1.0 200")
            {
                let text = String::from_utf8_lossy(body);
                let mut value = serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1)?;
                edit(path, &mut value);
                answer = format!("HTTP/1.0 200 OK\r\n\r\n{value}").into();
            }
            client.write_all(&answer)
        });
        Self {
            site: Site::shared(),
            url: format!("tcp://{address}"),
            seen,
            registry,
        }
    }

    /// The containerd image store lists a digest for every tag, which is the image's ID.
    fn with_containerd() -> Self {
        Self::new(|_, image| {
            let digest = |tag: &Value| {
                let (name, _) = tag.as_str()?.rsplit_once(':')?;
                Some(format!("{name}@{}", image["Id"].as_str()?))
            };
            if let Some(tags) = image["RepoTags"].as_array() {
                image["RepoDigests"] = tags.iter().map(digest).collect();
            }
        })
    }

    fn regatta(&self, line: &str) -> Ran {
        let mut command = self.site.scene.bare(&format!("{line} --app NS"));
        run(command.env("DOCKER_HOST", &self.url), "")
    }

    fn saw(&self, text: &str) -> bool {
        (self.seen.lock().unwrap().iter()).any(|line| line.contains(text))
    }
}

#[test]
fn with_the_containerd_store_a_registry_tells_a_new_build_from_a_new_pull() {
    let engine = Engine::with_containerd();
    let site = &engine.site;
    let build = |word| {
        write_dockerfile(site, &format!("{word} NS"));
        site.docker("build --tag NS image").succeeds();
    };
    let project = |keys| format!("services:\n  web: {{image: NS, {CHECKED}, {keys}}}\n");
    site.compose(&project(""));
    build("first");
    engine.regatta("apply --yes").succeeds();
    let first = site.inspect("NS-web-1")["Image"].take();
    let first = first.as_str().unwrap().trim_start_matches("sha256:");

    build("second");
    // That store keeps no image that has lost its last tag.
    site.docker(&format!("image inspect regatta-pinned:{first}"))
        .succeeds();
    let plan = |status| {
        engine.registry.store(status, Ordering::Relaxed);
        engine.regatta("plan --exit-code")
    };
    plan(200).succeeds();
    plan(403).exits(3).says("image-id");
    plan(429).exits(1).says("was built or pulled");
    site.compose(&project("pull_policy: never"));
    plan(429).exits(3).says("image-id");
}

#[test]
fn a_platform_reaches_the_engine_and_another_one_under_the_same_id_does_not_count() {
    let engine = Engine::with_containerd();
    engine.site.compose(&web("1", "platform: linux/amd64"));
    engine.regatta("apply --yes").succeeds();
    assert!(engine.saw("-web-1&platform=linux%2Famd64"));

    let other = Engine::new(|path, image| {
        if path.contains("/images/sha256") {
            image["Architecture"] = "riscv64".into();
        }
    });
    other.site.compose(&web("1", ""));
    other.regatta("plan").succeeds().says("goes to");
}

#[test]
fn a_limit_that_the_host_would_discard_is_refused() {
    let engine = Engine::new(|_, info| info["MemoryLimit"] = json!(false));
    engine.site.compose(&web("1", "mem_limit: 64m, cpus: 1"));
    (engine.regatta("plan").exits(1))
        .says("compose.yaml:2: Service web: `mem_limit` cannot be enforced on")
        .never_says("cpus");
}

#[test]
fn a_login_that_cannot_be_read_is_named_when_a_pull_fails() {
    let engine = Engine::new(|_, _| {});
    engine.registry.store(401, Ordering::Relaxed);
    let scene = &engine.site.scene;
    scene.write("compose.yaml", "services: {web: {image: a.test/web}}");
    let config = json!({
        "credHelpers": {"a.test": "lost"},
        "cliPluginsExtraDirs": [format!("{}/cli-plugins", std::env::var("DOCKER_CONFIG").unwrap())],
    });
    scene.write("docker/config.json", &config.to_string());
    let mut plan = scene.bare("plan --app NS");
    plan.env("DOCKER_CONFIG", scene.folder().join("docker"));
    (run(plan.env("DOCKER_HOST", &engine.url), "").exits(1))
        .says("a.test/web cannot be pulled")
        .says("docker-credential-lost");
}
