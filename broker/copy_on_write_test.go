package broker_test

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// copyOnWriteFS is like btrfs, where a write over old bytes needs a free block for the new ones.
type copyOnWriteFS struct{ vfs.FS }

func (s copyOnWriteFS) Edit(path string) (vfs.File, error)   { return s.wrap(s.FS.Edit(path)) }
func (s copyOnWriteFS) Create(path string) (vfs.File, error) { return s.wrap(s.FS.Create(path)) }

func (s copyOnWriteFS) wrap(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return copyOnWriteFile{file, s.FS}, nil
}

type copyOnWriteFile struct {
	vfs.File
	disk vfs.FS
}

func (f copyOnWriteFile) WriteAt(p []byte, position int64) (int, error) {
	const blockBytes = 4096
	size, sizeErr := f.Size()
	space, spaceErr := f.disk.Space("/")
	if err := errors.Join(sizeErr, spaceErr); err != nil {
		return 0, err
	}
	if position < size && space.Free < blockBytes {
		return 0, syscall.ENOSPC
	}
	return f.File.WriteAt(p, position)
}

func (r *rig) startOnCopyOnWrite() {
	r.t.Helper()
	config := r.config()
	config.FS = copyOnWriteFS{r.disk}
	b, err := broker.StartContext(patient(r.t), config)
	must(r.t, err)
	r.broker, r.client = b, dial(r.t, b.Addr())
}

func TestAFullCopyOnWriteDiskStartsAndCanBeEmptied(t *testing.T) {
	for name, stop := range map[string]func(*rig){
		"after a clean stop": func(r *rig) { must(r.t, r.broker.Close()) },
		"after a power cut": func(r *rig) {
			r.disk = r.disk.Crash(0)
			must(r.t, r.broker.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t)
			large := strings.Repeat("x", 900<<10)
			r.create("hog", 1)
			r.create("t", 1)
			r.produce("hog", batchOf(large))
			r.produce("hog", batchOf(large))
			r.produce("t", batchOf("old"))
			r.produce("t", batchOf("new"))
			stop(r)

			r.disk.SetCapacity(r.disk.Used())
			r.startOnCopyOnWrite()
			same(t, "records", r.values("t"), []string{"0=old", "1=new"})
			r.disk.SetCapacity(r.disk.Used())
			same(t, "deleting records", r.deleteBefore("t", 1).LowWatermark, 1)
			r.disk.SetCapacity(r.disk.Used())
			wantCode(t, "deleting a topic", r.deleteTopic("hog"), nil)
			same(t, "the next offset", r.produce("t", batchOf("more")), 2)
			must(t, r.broker.Close())
		})
	}
}

func TestProducersNeverGetTheSpaceThatADeletionNeeds(t *testing.T) {
	r := startRig(t)
	const rounds = 20
	for round := range rounds {
		r.create(fmt.Sprint("hog", round), 1)
	}
	must(t, r.broker.Close())
	r.disk.SetCapacity(r.disk.Used() + 1<<20)
	r.startOnCopyOnWrite()
	for round := range rounds {
		hog := fmt.Sprint("hog", round)
		for _, size := range []int{100 << 10, 4 << 10} {
			code := int16(0)
			for code == 0 {
				code = r.tryProduce(hog, 0, batchOf(strings.Repeat("x", size))).ErrorCode
			}
			wantCode(t, "producing to a full disk", code, kerr.KafkaStorageError)
		}
		wantCode(t, "deleting the topic", r.deleteTopic(hog), nil)
	}
}
