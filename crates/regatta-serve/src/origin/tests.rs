//! Follows real folders and real repositories.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::*;

struct Place(TempDir);

impl Place {
    fn with_folder() -> Self {
        let place = Self(TempDir::new().unwrap());
        place.write("a.yaml", "one");
        place
    }

    fn with_repository() -> Self {
        let place = Self::with_folder();
        place.git(&["init", "--initial-branch=main"]);
        place.commit("one");
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.path("shop").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    fn git(&self, words: &[&str]) -> String {
        let ran = Command::new("git")
            .args(["-c", "user.name=Ada", "-c", "user.email=ada@example.com"])
            .args(words)
            .current_dir(self.path("shop"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .output()
            .unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().trim().to_owned()
    }

    fn commit(&self, text: &str) {
        self.write("a.yaml", text);
        self.git(&["add", "."]);
        self.git(&["commit", "--message", text]);
    }

    fn origin(&self, location: &str, follow: Follow) -> Origin {
        Origin::new(location, follow, None, &self.path("state")).unwrap()
    }

    fn follow(&self, follow: Follow) -> Origin {
        self.origin(&format!("file://{}", self.path("shop").display()), follow)
    }

    fn follow_folder(&self) -> Origin {
        self.origin(self.path("shop").to_str().unwrap(), Follow::DefaultBranch)
    }
}

async fn next(origin: &mut Origin) -> Snapshot {
    origin.look().await.unwrap().expect("something has changed")
}

async fn is_unchanged(origin: &mut Origin) -> bool {
    origin.look().await.unwrap().is_none()
}

async fn failure(origin: &mut Origin) -> String {
    origin.look().await.err().expect("it fails").to_string()
}

fn text(snapshot: &Snapshot) -> String {
    fs::read_to_string(snapshot.folder.join("a.yaml")).unwrap()
}

async fn vanishes(path: &Path) -> bool {
    let gone = async {
        while path.exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    (tokio::time::timeout(Duration::from_secs(10), gone).await).is_ok()
}

#[tokio::test]
async fn each_commit_is_given_once_and_its_files_last_as_long_as_its_snapshot() {
    let place = Place::with_repository();
    let mut origin = place.follow(Follow::DefaultBranch);
    let first = next(&mut origin).await;
    let commit = first.commit.clone().unwrap();
    assert_eq!(commit.id, place.git(&["rev-parse", "HEAD"]));
    assert_eq!((&*commit.author, &*commit.subject), ("Ada", "one"));
    assert!(first.folder.starts_with(origin.root()) && first.folder.ends_with("shop"));
    assert!(is_unchanged(&mut origin).await);

    place.commit("two");
    assert_eq!(text(&next(&mut origin).await), "two");
    assert_eq!(text(&first), "one");
    let folder = first.folder.clone();
    drop(first);
    assert!(vanishes(&folder).await);
}

#[tokio::test]
async fn a_branch_is_followed_through_a_force_push_and_its_deletion() {
    let place = Place::with_repository();
    place.commit("two");
    place.git(&["branch", "live"]);
    let mut origin = place.follow(Follow::Branch("live".into()));
    assert_eq!(text(&next(&mut origin).await), "two");

    place.git(&["branch", "--force", "live", "HEAD~"]);
    assert_eq!(text(&next(&mut origin).await), "one");
    place.git(&["branch", "--delete", "live"]);
    assert!(failure(&mut origin).await.ends_with("has no branch live"));
    place.git(&["branch", "live"]);
    assert_eq!(text(&next(&mut origin).await), "two");
}

#[tokio::test]
async fn the_highest_tag_that_matches_is_followed() {
    let place = Place::with_repository();
    let mut origin = place.follow(Follow::Tag("v1.*".into()));
    assert!(failure(&mut origin).await.contains("no tag that matches"));
    for tag in ["v1.10.0", "v1.9.0", "v2.0.0"] {
        place.commit(tag);
        place.git(&["tag", "--message=release", tag]);
    }
    assert_eq!(text(&next(&mut origin).await), "v1.10.0");
    assert!(is_unchanged(&mut origin).await);
    place.git(&["tag", "v1.11.0", "v1.10.0^{}"]);
    assert!(is_unchanged(&mut origin).await);
}

#[tokio::test]
async fn a_bare_repository_is_git_whatever_its_hash_function() {
    let place = Place::with_folder();
    place.write("deploy/a.yaml", "inner");
    place.git(&["init", "--object-format=sha256"]);
    place.commit("one");
    place.git(&["clone", "--bare", ".", "../bare.git"]);
    let (bare, state) = (place.path("bare.git"), place.path("state"));
    let subfolder = Some(Path::new("deploy"));
    let origin = Origin::new(
        bare.to_str().unwrap(),
        Follow::DefaultBranch,
        subfolder,
        &state,
    );
    assert_eq!(text(&next(&mut origin.unwrap()).await), "inner");
}

#[tokio::test]
async fn a_checkout_has_links_and_modes_but_no_stand_ins_for_what_was_not_fetched() {
    let place = Place::with_repository();
    place.write("big.bin", "version https://git-lfs.github.com/spec/v1\n");
    place.write(".gitattributes", "*.bin filter=lfs\n*.sh export-ignore\n");
    place.write("run.sh", "");
    fs::set_permissions(place.path("shop/run.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink("a.yaml", place.path("shop/b.yaml")).unwrap();
    place.git(&["add", "."]);
    let submodule = format!("160000,{},vendor/base", place.git(&["rev-parse", "HEAD"]));
    place.git(&["update-index", "--add", "--cacheinfo", &submodule]);
    place.git(&["commit", "--message=more"]);

    let snapshot = next(&mut place.follow(Follow::DefaultBranch)).await;
    let link = |name| snapshot.folder.join(name).read_link().unwrap();
    assert_eq!(link("b.yaml"), Path::new("a.yaml"));
    for name in ["big.bin", "vendor/base"] {
        assert_eq!(link(name), Path::new(regatta_source::bounds::UNFETCHED));
    }
    let script = snapshot.folder.join("run.sh").metadata().unwrap();
    assert_ne!(script.permissions().mode() & 0o100, 0);
}

#[tokio::test]
async fn the_state_folder_does_not_grow_with_the_number_of_commits() {
    let place = Place::with_repository();
    let mut origin = place.follow(Follow::DefaultBranch);
    let mut counts = Vec::new();
    for number in 0..=git::MOST_FETCHES {
        place.commit(&number.to_string());
        let around = next(&mut origin).await.top().with_file_name("");
        assert!(vanishes(&around).await);
        counts.push(WalkDir::new(place.path("state")).into_iter().count());
    }
    assert_eq!(counts.first(), counts.last());
}

#[tokio::test]
async fn a_password_reaches_the_server_and_no_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        let answer = |stream: std::io::Result<_>| {
            let mut stream: std::net::TcpStream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let refusal = "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nConnection: close\r\n\r\n";
            stream.write_all(refusal.as_bytes()).unwrap();
            head.into_iter().find(|it| it.starts_with("Authorization"))
        };
        listener.incoming().find_map(answer)
    });
    let place = Place::with_folder();
    let location = format!("http://ada:marker%21@{host}/shop.git");
    let mut origin = place.origin(&location, Follow::DefaultBranch);
    assert_eq!(origin.location(), format!("http://{host}/shop.git"));
    let error = failure(&mut origin).await;
    assert!(error.contains("Authentication failed"), "{error}");
    assert!(!error.contains("marker"), "{error}");
    let sent = server.join().unwrap().unwrap();
    assert_eq!(sent, "Authorization: Basic YWRhOm1hcmtlciE=");
}

#[tokio::test]
async fn a_server_that_never_answers_loses_its_connection_when_the_look_is_given_up() {
    use tokio::io::AsyncReadExt;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let location = format!("http://{}/shop.git", listener.local_addr().unwrap());
    let place = Place::with_folder();
    let mut origin = place.origin(&location, Follow::DefaultBranch);
    let (mut connection, _) = tokio::select! {
        accepted = listener.accept() => accepted.unwrap(),
        _ = origin.look() => panic!("nothing has answered"),
    };
    let mut request = Vec::new();
    let closed = tokio::time::timeout(
        Duration::from_secs(10),
        connection.read_to_end(&mut request),
    );
    assert!(closed.await.is_ok());
}

#[test]
fn what_could_be_taken_for_an_option_or_lead_out_of_the_source_is_refused() {
    let place = Place::with_folder();
    let is_refused = |location: &str, follow, subfolder: &str| {
        Origin::new(
            location,
            follow,
            Some(subfolder.as_ref()),
            &place.path("state"),
        )
        .is_err()
    };
    let folder = place.path("shop").display().to_string();
    let url = format!("file://{folder}");
    assert!(is_refused(&url, Follow::Branch("--all".into()), "."));
    assert!(is_refused(&url, Follow::Branch("a:b".into()), "."));
    assert!(is_refused(&url, Follow::DefaultBranch, "../other"));
    assert!(is_refused(&folder, Follow::Branch("main".into()), "."));
    assert!(!is_refused(&url, Follow::Branch("team/a".into()), "."));
}

#[tokio::test]
async fn a_working_copy_is_followed_as_a_folder_without_git_and_the_state_folder() {
    let place = Place::with_repository();
    symlink(place.path("shop/a.yaml"), place.path("shop/b.yaml")).unwrap();
    let (folder, state) = (place.path("shop"), place.path("shop/.state"));
    let mut origin = Origin::new(
        folder.to_str().unwrap(),
        Follow::DefaultBranch,
        None,
        &state,
    )
    .unwrap();
    let first = next(&mut origin).await;
    assert!(first.commit.is_none());
    assert_eq!(first.folder.read_dir().unwrap().count(), 2);
    assert!(is_unchanged(&mut origin).await);

    place.write("a.yaml", "two");
    assert_eq!(text(&next(&mut origin).await), "two");
    let linked = fs::read_to_string(first.folder.join("b.yaml"));
    assert_eq!(linked.unwrap(), "one");
}

#[tokio::test]
async fn a_folder_is_not_taken_while_it_is_being_written() {
    let place = Place::with_folder();
    let mut origin = place.follow_folder();
    let write = async {
        for number in 1..=50 {
            place.write("a.yaml", &number.to_string());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let ((), snapshot) = tokio::join!(write, next(&mut origin));
    assert_eq!(text(&snapshot), "50");
}

#[tokio::test]
async fn a_start_removes_the_snapshots_of_a_dead_server_and_not_those_of_a_live_one() {
    let place = Place::with_folder();
    let mut live = place.follow_folder();
    let snapshot = next(&mut live).await;
    let leftover = place.path("state/sources/1/snapshots/old");
    fs::create_dir_all(&leftover).unwrap();

    let second = place.follow_folder();
    assert_ne!(second.root(), live.root());
    assert!(!leftover.exists());
    assert_eq!(text(&snapshot), "one");
}
