package interop_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/segment"
)

func TestDumpLogSegmentsAcceptsKauri(t *testing.T) {
	for _, p := range kauriWritesAll(t, suiteShape()) {
		t.Run(p.topic, func(t *testing.T) { dumpAccepts(t, p) })
	}
}

func TestDumpLogSegmentsNoticesDamage(t *testing.T) {
	all := kauriWritesAll(t, smallShape)
	dir := all[len(all)-1].dir // the one with all four kinds of file
	for _, c := range []struct {
		ext, want string
		damage    func(data []byte)
	}{
		{segment.LogExt, "isvalid: false", func(data []byte) { data[17] ^= 1 }},
		{segment.LogExt, "Non-consecutive offsets", func(data []byte) { data[7] += 100 }},
		{segment.IndexExt, "Mismatches in", func(data []byte) { binary.BigEndian.PutUint32(data[4:], 0) }},
		{segment.TimeIndexExt, "timestamp mismatch", func(data []byte) { data[7] ^= 1 }},
		{segment.TxnIndexExt, "version", func(data []byte) { data[0] = 9 }},
	} {
		t.Run(c.ext[1:]+"/"+c.want, func(t *testing.T) {
			dir := copyDir(t, dir)
			editFile(t, files(t, dir, c.ext)[0], c.damage)
			if _, complaints := dump(t, dir); !strings.Contains(strings.Join(complaints, "\n"), c.want) {
				t.Errorf("no complaint has %q: %q", c.want, complaints)
			}
		})
	}
}

var (
	dumpedRecord = regexp.MustCompile(`(?m)^\| offset: (\d+) CreateTime: (\d+) keySize: (-?\d+) valueSize: (-?\d+) .*\]$`)
	dumpedAbort  = regexp.MustCompile(`(?m)^version: 0 producerId: \d+ firstOffset: (\d+) lastOffset: (\d+) `)
	dumpedGap    = regexp.MustCompile(`^(Non-consecutive offsets in |\d+ is followed by \d+$)`)
	// DumpLogSegments exits with 0 after most findings, so any line that is not
	// known to be harmless counts as one.
	harmless = regexp.MustCompile(`^(Dumping |Log starting offset: |baseOffset: .* isvalid: true$|\| offset: |` +
		`version: 0 producerId: |.* passed sanity check\.$|.*index is empty\.$)`)
)

// dump runs every check of DumpLogSegments on every segment file in dir.
func dump(t *testing.T, dir string) (output string, complaints []string) {
	t.Helper()
	for _, pass := range []struct {
		flag string
		exts []string
	}{
		{"--deep-iteration", []string{segment.LogExt, segment.TxnIndexExt}},
		{"--index-sanity-check", []string{segment.IndexExt, segment.TimeIndexExt}},
		{"--verify-index-only", []string{segment.IndexExt, segment.TimeIndexExt}},
	} {
		var paths []string
		for _, ext := range pass.exts {
			paths = append(paths, files(t, dir, ext)...)
		}
		out := jvm.Tool(t, "kafka.tools.DumpLogSegments", pass.flag, "--files", strings.Join(paths, ","))
		if out.Status != 0 {
			complaints = append(complaints, fmt.Sprint("exit status ", out.Status))
		}
		if n := strings.Count(out.Stdout, "Dumping "); n != len(paths) {
			complaints = append(complaints, fmt.Sprintf("dumped %d of %d files", n, len(paths)))
		}
		for line := range strings.Lines(out.Stdout + out.Stderr) {
			if line = strings.TrimSpace(line); !harmless.MatchString(line) {
				complaints = append(complaints, line)
			}
		}
		output += out.Stdout
	}
	return output, complaints
}

func dumpAccepts(t *testing.T, p *model) {
	t.Helper()
	output, complaints := dump(t, p.dir)
	if p.gaps {
		complaints = slices.DeleteFunc(complaints, dumpedGap.MatchString)
	}
	if len(complaints) > 0 {
		t.Errorf("DumpLogSegments:\n%s", strings.Join(complaints, "\n"))
	}
	for _, path := range files(t, p.dir, segment.LogExt) {
		for _, ext := range []string{segment.IndexExt, segment.TimeIndexExt} {
			must(os.Stat(sibling(path, ext)))(t)
		}
	}

	size := func(b []byte) int {
		if b == nil {
			return -1
		}
		return len(b)
	}
	var want, got []string
	for _, r := range p.records {
		want = append(want, fmt.Sprint(r.Offset, r.Timestamp.UnixMilli(), size(r.Key), size(r.Value)))
	}
	for _, match := range dumpedRecord.FindAllStringSubmatch(output, -1) {
		got = append(got, strings.Join(match[1:], " "))
	}
	if !slices.Equal(want, got) {
		t.Errorf("offset, time and sizes of each record (-written +dumped):\n%s", cmp.Diff(want, got))
	}

	listed := map[int64]bool{}
	for _, match := range dumpedAbort.FindAllStringSubmatch(output, -1) {
		var first, last int64
		must(fmt.Sscan(match[1]+" "+match[2], &first, &last))(t)
		for offset := first; offset < last; offset++ {
			listed[offset] = true
		}
	}
	for _, r := range p.records {
		if p.aborted[r.Offset] && !listed[r.Offset] {
			t.Fatalf("no .txnindex covers the aborted record at offset %d", r.Offset)
		}
	}
}
