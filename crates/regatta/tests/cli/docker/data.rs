//! A service keeps the data that it has, and no volume is lost.

use super::site::Site;

fn db(tag: u8, mounts: &str) -> String {
    format!(
        "services:
  db: {{image: 'lab/web:{tag}', volumes: [{mounts}]}}
volumes: {{data: , other: }}
"
    )
}

#[test]
fn a_project_that_compose_started_is_adopted_with_its_named_and_anonymous_volumes() {
    let project = |tag| db(tag, "'data:/data', /anonymous");
    let site = Site::shared();
    site.compose(&project(1));
    site.docker("compose -p NS up --detach").succeeds();
    site.output_in("NS-db-1", "touch /data/a /anonymous/b");

    site.apply(&project(1)).says("adopted from Compose");
    site.apply(&project(2)).says("replace (stop-first)");
    site.output_in("NS-db-1", "ls /data/a /anonymous/b");

    site.regatta("destroy --yes").succeeds().says("keep Volume");
    site.docker("volume inspect NS_data").succeeds();
}

#[test]
fn a_plan_shows_that_an_adopted_service_loses_the_proxy_that_compose_gave_it() {
    let site = Site::shared();
    site.compose(&db(1, ""));
    let config = r#"{"proxies": {"default": {"httpProxy": "http://proxy.test"}}}"#;
    site.scene.write("docker/config.json", config);
    let compose = std::env::var("DOCKER_CONFIG").unwrap() + "/cli-plugins/docker-compose";
    let mut up = site.scene.command(&compose, "-p NS up --detach");
    crate::scene::run(up.env("DOCKER_CONFIG", "docker"), "").succeeds();
    (site.regatta("plan").succeeds())
        .says("environment.HTTP_PROXY")
        .never_says("proxy.test");
}

#[test]
fn a_folder_that_compose_runs_under_another_name_is_not_started_on_empty_volumes() {
    let site = Site::shared();
    site.compose(&db(1, "'data:/data'"));
    site.docker("compose -p NS-old up --detach").succeeds();
    let plan = site.regatta("plan");
    site.docker("compose -p NS-old down --volumes").succeeds();
    plan.exits(1)
        .says(&format!("--app {}-old adopts it", site.app()));
}

#[test]
fn other_data_is_refused_unless_allowed_by_name_and_the_old_volume_stays() {
    let site = Site::shared();
    site.apply(&db(1, "'data:/data'"));
    for mounts in ["'other:/data'", "'./folder:/data'", "/data", ""] {
        site.refuses(&db(1, mounts))
            .says("it would get other data")
            .says("--allow-replace Service/db");
    }
    site.docker("rm --force NS-db-1").succeeds();
    site.refuses(&db(1, "'other:/data'"))
        .says("it would get other data");

    site.apply_with(&db(1, "'other:/data'"), "--allow-replace Service/db");
    site.docker("volume inspect NS_data").succeeds();
    site.regatta(&format!(
        "apply --yes --delete-kept Volume/{}_data",
        site.app()
    ))
    .succeeds();
    site.docker("volume inspect NS_data").exits(1);
    site.regatta("plan --exit-code").succeeds();
}

#[test]
fn a_service_that_borrows_volumes_can_be_updated() {
    let project = |tag| {
        let backup =
            format!("  backup: {{image: 'lab/web:{tag}', volumes_from: [db]}}\nvolumes: {{");
        db(1, "'data:/data'").replace("volumes: {", &backup)
    };
    let site = Site::shared();
    site.apply(&project(1));
    site.output_in("NS-db-1", "touch /data/rows");
    site.apply(&project(2));
    assert_eq!(site.output_in("NS-backup-1", "ls /data"), "rows\n");
}

#[test]
fn two_apps_each_have_a_db_of_their_own() {
    let (shop, blog) = (Site::shared(), Site::shared());
    shop.apply(&db(1, "'data:/data'"));
    blog.apply(&db(2, "'data:/data'"));
    shop.output_in("NS-db-1", "touch /data/orders");
    assert_eq!(blog.output_in("NS-db-1", "ls /data"), "");

    let answer = |site: &Site| site.output_in("NS-db-1", "wget -qO- db:8080");
    assert_eq!([answer(&shop), answer(&blog)], ["1\n", "2\n"]);
    blog.regatta("destroy --yes").succeeds();
    shop.regatta("plan --exit-code").succeeds();
}
