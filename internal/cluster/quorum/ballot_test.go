package quorum

import (
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/kauri/kauri/vfs"
)

// A voter is raft's storage without raft.
type voter struct {
	*consensus
	disk *vfs.Memory
}

func openVoter(t *testing.T, disk *vfs.Memory) voter {
	c := newConsensus(Config{DataDir: "/data", FS: disk, Logger: slog.New(slog.DiscardHandler)})
	c.running, c.machine.halt = t.Context(), func(error) {}
	_, err := c.openStorage()
	must(t, err)
	t.Cleanup(func() { _ = c.log.Close() }) // a test may have made it fail
	return voter{c, disk}
}

// afterPowerCut returns the number that a power cut would leave under a key.
func (v voter) afterPowerCut(t *testing.T, key string) uint64 {
	number, err := openVoter(t, v.disk.Crash(0)).log.GetUint64([]byte(key))
	must(t, err)
	return number
}

// answer sends one byte as raft sends an answer, and reports whether it arrived.
func (v voter) answer() (arrived bool) {
	near, far := net.Pipe()
	s := &stream{timeouts: &v.timeouts}
	go func() {
		defer near.Close()
		_, _ = answeringConn{s.track(near, v.running), v.log}.Write([]byte{1}) // the reader tells
	}()
	got, _ := io.ReadAll(far)
	return len(got) > 0
}

func TestAVoteTakesOneWriteOfTheStableStore(t *testing.T) {
	v := openVoter(t, vfs.NewMemory())
	var syncs atomic.Int32
	v.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			syncs.Add(1)
		}
		return nil
	})
	for term := uint64(1); term <= 2; term++ { // the second vote is for the same candidate
		syncs.Store(0)
		must(t, v.log.SetUint64([]byte(termKey), term))
		must(t, v.log.SetUint64([]byte("LastVoteTerm"), term))
		must(t, v.log.Set([]byte("LastVoteCand"), []byte("2")))
		if !v.answer() || syncs.Load() != 2 || v.afterPowerCut(t, termKey) != term || v.afterPowerCut(t, "LastVoteTerm") != term {
			t.Errorf("term %d took %d syncs, and a power cut leaves the term %d", term, syncs.Load(), v.afterPowerCut(t, termKey))
		}
	}
}

func TestATermIsStoredBeforeAnythingShowsIt(t *testing.T) {
	const term = 7
	for name, show := range map[string]func(voter) (shown bool){
		"an answer": voter.answer,
		"an entry":  func(v voter) bool { return v.log.StoreLog(&raft.Log{Index: 1, Term: term}) == nil },
		"a cut":     func(v voter) bool { return v.log.DeleteRange(1, 1) == nil },
		"a snapshot": func(v voter) bool {
			_, err := snapshotsAfterBallot{v.snapshots, v.log}.Create(raft.SnapshotVersionMax, 1, term, raft.Configuration{}, 1, nil)
			return err == nil
		},
	} {
		sound, broken := openVoter(t, vfs.NewMemory()), openVoter(t, vfs.NewMemory())
		must(t, sound.log.SetUint64([]byte(termKey), term))
		if !show(sound) || sound.afterPowerCut(t, termKey) != term {
			t.Errorf("after %s, a power cut leaves the term %d", name, sound.afterPowerCut(t, termKey))
		}
		broken.disk.Intercept(func(op vfs.Op) error {
			if op.Path == "/data/"+DirName+"/kauri.stable" {
				return syscall.EIO
			}
			return nil
		})
		must(t, broken.log.SetUint64([]byte(termKey), term))
		if show(broken) {
			t.Errorf("%s has shown a term that could not be stored", name)
		}
	}
}
