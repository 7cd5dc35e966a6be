package partition

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// reservedNames are files that are looked for beside a log, or by which a directory passes for a log.
var reservedNames = []string{".lock", kafkadir.LogStartName, manifest.MarkName, manifest.ListName}

func checkLogName(name string) error {
	if !filepath.IsLocal(name) || name == "." || strings.ContainsAny(name, "/\\\x00") {
		return fmt.Errorf("partition: %q cannot name a log in a Set, since it is not one element of a path", name)
	}
	lower := strings.ToLower(name) // some file systems ignore case
	_, ext, _ := segment.ParseName(lower)
	if slices.Contains(reservedNames, lower) || ext == segment.LogExt || journal.OwnsName(lower) || strings.HasPrefix(lower, manifest.RemovedPrefix) {
		return fmt.Errorf("partition: %q cannot name a log in a Set, since it is the name of one of kauri's files", name)
	}
	return nil
}
