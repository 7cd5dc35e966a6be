package repair

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
)

const undoName = "undo.sh"

// UndoCommand returns the shell command that puts the originals back.
func (p *Plan) UndoCommand() string { return "sh " + Quote(filepath.Join(p.Backup, undoName)) }

// Quote returns text as one word of a POSIX shell.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// undoScript also undoes a repair that was interrupted, and can itself be run
// again. It spoils the mark first and restores it last, so that the log cannot
// be opened half undone.
func undoScript(dir string, changes []Change) []byte {
	script := fmt.Appendf(nil, `#!/bin/sh
# Puts back the files that logdump repair changed.
# Stop whatever uses the log first. Records appended since the repair may be lost.
set -eu
cd -- "$(dirname -- "$0")/%s"
dir=%s
echo 'undo in progress' >"$dir"/%s
rm -f -- "$dir"/%s
`, originalsName, Quote(dir), manifest.MarkName, journalName)
	last := fmt.Sprintf("rm -f -- \"$dir\"/%s\n", manifest.MarkName)
	for _, c := range changes {
		name := Quote(c.File)
		line := fmt.Sprintf("cp -pf -- %s \"$dir\"/\n", name)
		if c.Action == Create {
			line = fmt.Sprintf("rm -f -- \"$dir\"/%s\n", name)
		}
		if c.Action != Remove {
			script = fmt.Appendf(script, "rm -f -- \"$dir\"/%s%s\n", name, stagedExt)
		}
		if c.File == manifest.MarkName {
			last = line
		} else {
			script = append(script, line...)
		}
	}
	return append(script, "sync\n"+last+"sync\n"...)
}
