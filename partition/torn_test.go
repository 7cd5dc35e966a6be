package partition_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func TestZerosWrittenAheadAreNotTorn(t *testing.T) {
	const segmentFile = "/set/log/00000000000000000000.log"
	openers := map[string]func(*testing.T, vfs.FS, *slog.Logger) *partition.Log{
		"alone": func(t *testing.T, disk vfs.FS, logger *slog.Logger) *partition.Log {
			return openLog(t, "/set/log", partition.Options{FS: disk, Logger: logger})
		},
		"in a Set": func(t *testing.T, disk vfs.FS, logger *slog.Logger) *partition.Log {
			set, err := partition.OpenSet("/set", partition.SetOptions{FS: disk})
			noError(t, err)
			t.Cleanup(func() { _ = set.Close() })
			l, err := set.Open("log", partition.Options{Logger: logger})
			noError(t, err)
			return l
		},
	}
	for how, open := range openers {
		for what, debris := range map[string]string{"idle": "", "in a write": "\x00\x00half"} {
			t.Run(how+", killed "+what, func(t *testing.T) {
				disk := vfs.NewMemory()
				l := open(t, disk, nil)
				fill(t, l, 20, 1)
				killed, size := disk.Clone(), l.Stats().Bytes
				file, err := killed.Edit(segmentFile)
				noError(t, err)
				_, err = file.WriteAt(append([]byte(debris), make([]byte, 200<<10)...), size)
				noError(t, err)
				noError(t, file.Close())

				var said bytes.Buffer
				l = open(t, killed, slog.New(slog.NewTextHandler(&said, nil)))
				wantEqual(t, "torn bytes", l.Stats().TornBytes, int64(len(debris)))
				wantEqual(t, "whether the log speaks of torn bytes", strings.Contains(said.String(), "torn"), debris != "")
				info, err := killed.Stat(segmentFile)
				noError(t, err)
				wantEqual(t, "the segment's size", info.Size, size)
				wantFilled(t, l, 0, 20)
			})
		}
	}
}
