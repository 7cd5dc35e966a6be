package kafkadir

import (
	"slices"
	"testing"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	threeEpochs = "0\n3\n0 0\n2 10\n5 20\n"
	absent      = "(absent)"
)

func TestRewindEpochs(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		end    int64
		full   bool
		after  string
	}{
		"above all":       {threeEpochs, 21, false, threeEpochs},
		"at an epoch":     {threeEpochs, 20, false, "0\n2\n0 0\n2 10\n"},
		"everything":      {threeEpochs, 0, false, "0\n0\n"},
		"from an editor":  {"\ufeff0\r\n\r\n2\r\n0\t0 \r\n2 10", 5, false, "0\n1\n0 0\n"},
		"empty":           {"", 0, false, ""},
		"wrong count":     {"0\n2\n0 0\n", 5, false, absent},
		"wrong version":   {"1\n0\n", 5, false, absent},
		"no number":       {"0\n1\n0 x\n", 5, false, absent},
		"full disk":       {threeEpochs, 20, true, absent},
		"full, but right": {threeEpochs, 21, true, threeEpochs},
	} {
		t.Run(name, func(t *testing.T) {
			memory := vfs.NewMemory()
			dir := manifest.Dir{FS: memory, Path: "/"}
			check(t, dir.Replace(EpochsName, []byte(c.before)))
			if c.full {
				memory.SetCapacity(memory.Used())
			}
			for range 2 {
				check(t, Rewind(dir, []string{EpochsName}, c.end))
			}
			after, err := dir.Read(EpochsName, maxEpochsBytes)
			if err != nil {
				after = []byte(absent)
			}
			if string(after) != c.after {
				t.Errorf("got %q, want %q", after, c.after)
			}
		})
	}
}

func TestRewindRemovesLaterSnapshots(t *testing.T) {
	dir := manifest.Dir{FS: vfs.NewMemory(), Path: "/"}
	names := []string{segment.Name(9, SnapshotExt), segment.Name(10, SnapshotExt), segment.Name(11, segment.LogExt), segment.Name(11, SnapshotExt)}
	for _, name := range names {
		check(t, dir.Replace(name, nil))
	}
	for range 2 {
		check(t, Rewind(dir, names, 10))
	}
	left, err := dir.FS.List(dir.Path)
	if err != nil || !slices.Equal(left, names[:3]) {
		t.Errorf("left %v, %v", left, err)
	}
}

func FuzzParseEpochs(f *testing.F) {
	f.Add([]byte(threeEpochs))
	f.Add([]byte("\ufeff0\r\n\r\n1\r\n7 7"))
	f.Fuzz(func(t *testing.T, data []byte) {
		epochs, _ := parseEpochs(data)
		if again, ok := parseEpochs(formatEpochs(epochs)); !ok || !slices.Equal(again, epochs) {
			t.Errorf("%v came back as %v", epochs, again)
		}
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
