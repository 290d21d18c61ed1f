//! The workflows under `examples/`, as they are.

use super::Flow;
use crate::scene::{Ran, run};

fn example(flow: &Flow, folder: &str, line: &str) -> Ran {
    let path = format!("{}/../../examples/{folder}", env!("CARGO_MANIFEST_DIR"));
    run(flow.command(line).arg(path), "")
}

#[test]
fn the_copy_brings_an_address_and_a_password_to_another_cluster() {
    let flow = Flow::new();
    flow.kubectl("create service clusterip db --tcp 5432")
        .succeeds();
    flow.kubectl("create secret generic db --from-literal password=open-sesame")
        .succeeds();

    let ran = example(&flow, "copy", "run --yes copy").succeeds();
    ran.never_says("open-sesame").never_says("b3Blbi1zZXNhbWU");
    let ip = flow.live("service/db")["spec"]["clusterIP"].take();
    let address = format!("{}:5432", ip.as_str().unwrap());
    assert_eq!(flow.there.live("configmap/db")["data"]["address"], address);
    assert_eq!(
        flow.there.live("secret/db")["data"],
        flow.live("secret/db")["data"]
    );
}

mod node {
    use super::{Flow, example};

    #[test]
    fn an_app_is_deployed_only_after_its_migration_has_succeeded() {
        let flow = Flow::on("node");
        let example = |line: &str| example(&flow, "migration", line);
        let release = |tag| example(&format!("run --yes --var tag={tag} release"));
        let image = || {
            let web = flow.live("deployment/web -n orders");
            web["spec"]["template"]["spec"]["containers"][0]["image"].clone()
        };
        for tag in ["1", "2"] {
            release(tag).succeeds();
            let log = flow.kubectl("logs job/migrate -n orders").stdout;
            assert_eq!(log, format!("migrating to {tag}\n"));
            assert_eq!(image(), format!("lab/web:{tag}"));
        }
        release("slow").exits(1).says("migrate: degraded");
        assert_eq!(image(), "lab/web:2");
        example("end release").succeeds();
        example("destroy --all --yes").succeeds();
    }
}
