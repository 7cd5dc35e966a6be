package broker_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	withACLs       = "authorizer.class.name=StandardAuthorizer"
	allowDowngrade = "security.allow.downgrade=true"
)

func wantRefusal(t *testing.T, what string, err error, cause string) {
	t.Helper()
	wantErrorSaying(t, what, err, cause)
	wantErrorSaying(t, what, err, allowDowngrade)
}

func TestAStartThatWouldEnforceLessIsRefused(t *testing.T) {
	const sasl, open = "listeners=SASL_PLAINTEXT://127.0.0.1:0", ",PLAINTEXT://127.0.0.1:0"
	disk := vfs.NewMemory()
	start := func(pairs ...string) error {
		return tryStart(t, broker.Config{DataDir: "/data", FS: disk, Settings: settingsOf(pairs...)})
	}
	must(t, start("listeners=127.0.0.1:0"))
	must(t, start(sasl, withACLs))
	disk = disk.Crash(0)

	wantRefusal(t, "no settings", start("listeners=127.0.0.1:0"), "none of its listeners asks for a login")
	wantRefusal(t, "no authorizer", start(sasl), "authorizer.class.name")
	wantRefusal(t, "a listener for everyone", start(sasl+open, withACLs), "one of its listeners asks for no login")
	wantRefusal(t, "open resources", start(sasl, withACLs, "allow.everyone.if.no.acl.found=true"), "allow.everyone.if.no.acl.found")
	must(t, start(sasl, withACLs, "super.users=User:another"))

	var log logBuffer
	must(t, tryStart(t, broker.Config{
		DataDir: "/data", FS: disk, Listen: "127.0.0.1:0", Settings: settingsOf(allowDowngrade), Logger: slog.New(slog.NewTextHandler(&log, nil)),
	}))
	log.want(t, "served with less protection")
	wantRefusal(t, "the start after a downgrade", start("listeners=127.0.0.1:0"), "none of its listeners asks for a login")
}

func TestOnlyASecuredDirectoryIsClosedToTheFirstRelease(t *testing.T) {
	dir := manifest.Dir{FS: vfs.NewMemory(), Path: "/data"}
	readAsTheFirstRelease := func(listener string) error {
		must(t, tryStart(t, broker.Config{DataDir: dir.Path, FS: dir.FS, Listen: listener}))
		block, err := dir.Read("kauri.node", 1<<20)
		must(t, err)
		_, err = dir.Unseal("kauri.node", "kaurinod", block)
		return err
	}
	must(t, readAsTheFirstRelease("127.0.0.1:0"))
	wantError(t, readAsTheFirstRelease("SASL_PLAINTEXT://127.0.0.1:0"), manifest.ErrVersion)
}

func TestAClusterIsSecuredNodeByNodeAndThenTakesNoOpenNode(t *testing.T) {
	f := startFleet(t)
	open := f.configs[2]
	for id := int32(1); id <= 3; id++ {
		f.stop(id)
		f.configs[id-1] = f.with(id, withACLs, "controller.allow.plaintext=true")
		f.start(id)
	}
	f.stop(3)
	open.FS = vfs.NewMemory()
	wantRefusal(t, "a node with a new disk", tryStart(t, open), "authorizer.class.name")
	_, first, _ := strings.Cut(strings.Split(open.Controllers, ",")[0], "@")
	joiner := broker.Config{DataDir: "/data", FS: vfs.NewMemory(), NodeID: 4, Listen: "127.0.0.1:0", Join: first}
	wantRefusal(t, "a node that joins", tryStart(t, joiner), "authorizer.class.name")
	joiner.Settings = settingsOf(withACLs, "controller.allow.plaintext=true")
	must(t, tryStart(t, joiner))
}

func TestNewDataAndAllMetadataAreClosedToOtherAccounts(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("directories have no modes")
	}
	modeOf := func(path ...string) os.FileMode {
		info, err := os.Stat(filepath.Join(path...))
		must(t, err)
		return info.Mode().Perm()
	}
	made, empty, released := filepath.Join(t.TempDir(), "data"), t.TempDir(), copyFixture(t, "v1")
	must(t, errors.Join(os.Chmod(empty, 0o755), os.Chmod(released, 0o750)))
	for dir, want := range map[string]os.FileMode{made: 0o700, empty: 0o700, released: 0o750} {
		must(t, tryStart(t, broker.Config{DataDir: dir, Listen: "127.0.0.1:0"}))
		same(t, "the mode of "+dir, modeOf(dir), want)
		same(t, "the mode of its metadata", modeOf(dir, "__kauri_metadata-0"), 0o700)
	}
	must(t, os.Chmod(released, 0o755))
	must(t, tryStart(t, broker.Config{DataDir: released, Listen: "127.0.0.1:0"}))
	same(t, "the mode of a directory that every client may read", modeOf(released), 0o755)
	must(t, tryStart(t, broker.Config{DataDir: released, Listen: "SASL_PLAINTEXT://127.0.0.1:0"}))
	same(t, "its mode once it is secured", modeOf(released), 0o750)
}
