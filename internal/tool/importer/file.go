package importer

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kauri/kauri/internal/settings"
)

// A File is the server.properties that one of Kafka's nodes ran with.
type File struct {
	Path   string
	Values settings.Values
}

// ReadFile reads a node's server.properties. Kafka ignores a name with a capital letter, while
// kauri would heed it, so such a name is refused if the setting affects the import.
func ReadFile(path string) (File, error) {
	source, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer source.Close()
	data, err := io.ReadAll(io.LimitReader(source, maxPropertiesBytes+1))
	if err != nil {
		return File{}, err
	}
	if len(data) > maxPropertiesBytes {
		return File{}, fmt.Errorf("%s has more than %d bytes, and so is no server.properties", path, maxPropertiesBytes)
	}
	file := File{Path: path}
	if file.Values, err = parseProperties(data); err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Values)) {
		if lower := strings.ToLower(name); lower != name && affectsImport(lower) {
			return File{}, file.misspells(name, lower)
		}
	}
	return file, nil
}

// maxPropertiesBytes bounds a server.properties or a meta.properties.
const maxPropertiesBytes = 1 << 20

// parseProperties takes UTF-8 or, with a byte order mark, UTF-16. It keeps the names as they are
// spelled, and trims the values.
func parseProperties(data []byte) (settings.Values, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	values, err := settings.ParseProperties(text)
	for name, value := range values {
		values[name] = strings.TrimSpace(value)
	}
	return values, err
}

// checkSpelling refuses a name that looks like a misspelling of a setting that affects the import.
// Either Kafka ignored the line, or the file was edited after Kafka ran. Only the operator knows
// which value is meant.
func (f File) checkSpelling() error {
	for _, name := range slices.Sorted(maps.Keys(f.Values)) {
		if settings.IsBrokerSetting(name) || affectsImport(name) {
			continue
		}
		if meant, near := settings.Nearest(name); near && affectsImport(meant) {
			return f.misspells(name, meant)
		}
	}
	return nil
}

func (f File) misspells(name, meant string) error {
	return fmt.Errorf("%s has %q, which Kafka ignores. In a copy of the file, write %s if that is to act, or else remove the line", f.Path, name, meant)
}

// affectsImport reports whether a broker setting changes the result of an import.
func affectsImport(name string) bool {
	_, isUnsupported := unsupportedSettings[name]
	return isUnsupported || isCarried(name) || accessSetting.MatchString(name) || slices.Contains(identitySettings, name)
}
