package main

import (
	"math"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

func init() {
	scriptCommands["fillset"] = fillsetVerb
	scriptCommands["powercut"] = powercutVerb
	scriptCommands["copydir"] = copydirVerb
}

// fillSet appends count records, as fill does, to each of the logs a-0 and b-0 of a Set. They go
// through its journal, each in a frame of its own and those of a-0 first.
func fillSet(ts *testscript.TestScript, fsys vfs.FS, dir string, count int64) *partition.Set {
	set, err := partition.OpenSet(dir, partition.SetOptions{FS: fsys, EagerJournal: true, JournalBytes: 1 << 20})
	ts.Check(err)
	ts.Defer(func() { _ = set.Close() })
	for _, name := range []string{"a-0", "b-0"} {
		log, err := set.Open(name, partition.Options{})
		ts.Check(err)
		for range count {
			_, err = log.Append(recordAt(log.EndOffset()))
			ts.Check(err)
		}
	}
	return set
}

// fillset DIR N [open] appends to the logs of a Set, and closes it unless told otherwise.
func fillsetVerb(ts *testscript.TestScript, _ bool, args []string) {
	set := fillSet(ts, nil, ts.MkAbs(args[0]), numberArg(ts, args[1]))
	if len(args) == 2 {
		ts.Check(set.Close())
	}
}

// powercut DIR N makes a Set as a power cut leaves it, with all its records only in the journal.
func powercutVerb(ts *testscript.TestScript, _ bool, args []string) {
	disk := vfs.NewMemory()
	fillSet(ts, disk, "/set", numberArg(ts, args[1]))
	export(ts, manifest.Dir{FS: disk.Crash(0), Path: "/set"}, ts.MkAbs(args[0]))
}

func export(ts *testscript.TestScript, from manifest.Dir, to string) {
	ts.Check(os.Mkdir(to, 0o777))
	names, err := from.FS.List(from.Path)
	ts.Check(err)
	for _, name := range names {
		info, err := from.FS.Stat(from.File(name))
		ts.Check(err)
		if info.IsDir {
			export(ts, manifest.Dir{FS: from.FS, Path: from.File(name)}, filepath.Join(to, name))
			continue
		}
		data, err := from.Read(name, math.MaxInt64)
		ts.Check(err)
		ts.Check(os.WriteFile(filepath.Join(to, name), data, 0o666))
	}
}

// copydir FROM TO replaces TO with a copy of FROM.
func copydirVerb(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.RemoveAll(ts.MkAbs(args[1])))
	ts.Check(os.CopyFS(ts.MkAbs(args[1]), os.DirFS(ts.MkAbs(args[0]))))
}
