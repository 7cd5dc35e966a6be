package importer

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/magiconair/properties"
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
	data, err := readSmallFile(path)
	if err != nil {
		return File{}, err
	}
	spelled, err := parseProperties(data)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	file := File{Path: path, Values: settings.Values{}}
	for _, name := range slices.Sorted(maps.Keys(spelled)) {
		if lower := strings.ToLower(name); lower != name && affectsImport(lower) {
			return File{}, file.misspells(name, lower)
		}
		file.Values[name] = spelled[name]
	}
	return file, nil
}

// maxPropertiesBytes bounds a server.properties or a meta.properties.
const maxPropertiesBytes = 1 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxPropertiesBytes+1))
	if len(data) > maxPropertiesBytes {
		return nil, fmt.Errorf("%s has more than %d bytes, and so is no server.properties", path, maxPropertiesBytes)
	}
	return data, err
}

// parseProperties keeps the names as they are spelled.
func parseProperties(data []byte) (settings.Values, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return nil, err
	}
	// The library would end a continued line at the LF of a CRLF.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		return nil, err
	}
	values := settings.Values{}
	for name, value := range loaded.Map() {
		values[name] = strings.TrimSpace(value)
	}
	return values, nil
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
	return isUnsupported || isCarried(name) || isAboutAccess(name) || slices.Contains(identitySettings, name)
}
