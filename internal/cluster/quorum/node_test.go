package quorum

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/store/manifest"
	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openNode(disk vfs.FS, fresh bool) (*Node, error) {
	return Open(context.Background(), loneConfig(disk, fresh))
}

type wellDisk struct{}

func (wellDisk) Status() diskwatch.Status { return diskwatch.Status{} }
func (wellDisk) InDoubt() bool            { return false }

func loneConfig(disk vfs.FS, fresh bool) Config {
	config := Config{DataDir: "/data", FS: disk, Disk: wellDisk{}, Logger: slog.New(slog.DiscardHandler), DirectoryID: metadata.ID{1}, Port: peer.NewPort(network.OS(), nil, 0, metadata.ID{1}, nil), Session: time.Second}
	if !fresh {
		config.Cluster = metadata.ID{2}
	}
	return config
}

func TestASnapshotStandsInForTheLog(t *testing.T) {
	disk := vfs.NewMemory()
	n, err := openNode(disk, true)
	must(t, err)
	const commands = 1100
	for range commands {
		_, err := n.Propose(t.Context(), metadata.TakeProducerIDs{Count: 1})
		must(t, err)
	}
	must(t, n.raft.Snapshot().Error())
	if first, _ := n.log.FirstIndex(); first == 1 {
		t.Fatal("the log was not shortened")
	}
	disk = disk.Crash(0)
	must(t, n.Close())

	const path = "/data/" + DirName
	for name, harm := range map[string]func(manifest.Dir) error{
		"gone":    func(d manifest.Dir) error { return d.Remove(snapshotName) },
		"damaged": func(d manifest.Dir) error { return d.Replace(snapshotName, []byte("kauriimg and then rot")) },
	} {
		harmed := disk.Clone()
		must(t, harm(manifest.Dir{FS: harmed, Path: path}))
		if _, err := openNode(harmed, false); !errors.Is(err, partition.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}

	n, err = openNode(disk, false)
	must(t, err)
	defer n.Close()
	if image, err := n.Propose(t.Context(), metadata.TakeProducerIDs{Count: 1}); err != nil || image.NextProducerID != commands+1 {
		t.Fatal(image, err)
	}
}

// By an old image it would remove a voter for having another disk, and let nodes delete by old settings.
func TestANewControllerGoesByNoImageThatIsOlderThanItsLog(t *testing.T) {
	for name, request := range map[string]Request{"a heartbeat": {Heartbeat: &metadata.Incarnation{}}, "a question": {Latest: true}} {
		disk := vfs.NewMemory()
		n, err := openNode(disk, true)
		must(t, err)
		last, err := n.Propose(t.Context(), metadata.TakeProducerIDs{Count: 1})
		must(t, errors.Join(err, n.Close()))

		n = newNode(loneConfig(disk, false))
		n.machine.mu.Lock() // so that it is elected before it has applied anything
		opened := make(chan error)
		go func() { opened <- n.open(t.Context()) }()
		for !n.started.Load() || !n.Leads() {
			time.Sleep(100 * time.Microsecond)
		}
		time.AfterFunc(5*time.Millisecond, n.machine.mu.Unlock)
		request.Supports = metadata.LatestVersion
		if a := n.server.answer(request); a.Index != last.Index {
			t.Errorf("it answers %s with the index %d, and its log has %d", name, a.Index, last.Index)
		}
		must(t, errors.Join(<-opened, n.Close()))
	}
}

func TestClosingLeavesNoCommandUnanswered(t *testing.T) {
	command, err := metadata.EncodeCommand(metadata.TakeProducerIDs{Count: 1})
	must(t, err)
	for range 20 {
		n, err := openNode(vfs.NewMemory(), true)
		must(t, err)
		// Holding the machine leaves committed commands queued before it.
		n.machine.mu.Lock()
		committed, answered := n.raft.LastIndex(), make(chan outcome)
		const commands = 4
		for range commands {
			go func() { answered <- n.commit(command) }()
			for committed++; n.raft.AppliedIndex() < committed; {
				time.Sleep(100 * time.Microsecond)
			}
		}
		time.AfterFunc(5*time.Millisecond, n.machine.mu.Unlock)
		must(t, n.Close())
		for range commands {
			select {
			case <-answered:
			case <-time.After(20 * time.Second):
				t.Fatal("a command still waits for a raft that has stopped")
			}
		}
	}
}

func TestACommandOfALaterReleaseHaltsTheNode(t *testing.T) {
	for _, data := range []string{`{"version":1,"kind":"later"}`, `{"version":2,"kind":"deleteTopic"}`, `{"version":1,"kind":"deleteTopic","command":{"more":1}}`} {
		var cause error
		m := newMachine()
		m.halt, m.logFailure = func(err error) { cause = err }, func() error { return nil }
		m.Apply(&raft.Log{Index: 1, Data: []byte(data)})
		known, err := metadata.EncodeCommand(metadata.TakeProducerIDs{Count: 1})
		must(t, err)
		m.Apply(&raft.Log{Index: 2, Data: known})
		if !errors.Is(cause, manifest.ErrVersion) || m.image.Load().Index != 0 {
			t.Errorf("%s: %v", data, cause)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
